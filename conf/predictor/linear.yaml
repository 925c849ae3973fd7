_target_: neuroevo.Linear
