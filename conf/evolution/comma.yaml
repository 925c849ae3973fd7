_target_: neuroevo.CommaSelection
