_target_: neuroevo.MLP
