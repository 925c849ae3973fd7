_target_: neuroevo.Dilemma
