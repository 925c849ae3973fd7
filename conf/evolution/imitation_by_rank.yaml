_target_: neuroevo.ImitationByRank
