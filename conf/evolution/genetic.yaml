_target_: neuroevo.GeneticAlgorithm
