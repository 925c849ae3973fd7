_target_: neuroevo.Strategy
