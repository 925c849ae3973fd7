_target_: neuroevo.Recurrent
