_target_: neuroevo.Table
