_target_: cournot.Cournot
