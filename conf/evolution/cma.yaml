_target_: neuroevo.CMAES
