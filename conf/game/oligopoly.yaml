_target_: neuroevo.Oligopoly
