_target_: neuroevo.SelfAdaptive
