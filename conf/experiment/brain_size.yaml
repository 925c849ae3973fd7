# @package _global_
# How the stability of El Farol depends on the networks' width, depth and memory.
defaults:
  - override /hydra/launcher: cores

replicates: 8

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      predictor.depth: 1,2
      predictor.hidden: 2,10,50
      game.memory: 2,12,24
