_target_: neuroevo.Economy
