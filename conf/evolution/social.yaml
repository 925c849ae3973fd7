_target_: neuroevo.SocialEvolution
