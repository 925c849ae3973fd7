_target_: neuroevo.Minority
