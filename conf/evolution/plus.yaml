_target_: neuroevo.PlusSelection
