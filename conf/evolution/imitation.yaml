_target_: neuroevo.Imitation
