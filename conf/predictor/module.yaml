_target_: neuroevo.Module
