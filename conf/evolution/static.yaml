_target_: neuroevo.Static
