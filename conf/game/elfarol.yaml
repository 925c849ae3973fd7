_target_: neuroevo.ElFarol
