_target_: neuroevo.RulePool
