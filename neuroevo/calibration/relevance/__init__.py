"""The relevance estimator: total effects, intervals and p-values from evaluated settings. Start at `effects`."""
