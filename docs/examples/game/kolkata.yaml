_target_: kolkata.Kolkata
