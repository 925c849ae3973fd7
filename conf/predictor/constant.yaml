_target_: neuroevo.Constant
