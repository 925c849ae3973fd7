# @package _global_
# Whether the stability of El Farol comes from the networks or from the sampling of windows.
defaults:
  - override /hydra/launcher: cores

replicates: 12

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      predictor: mlp,linear
      game.sampling: whole,latest
      evolution.sigma: 0.1,1.0
