# @package _global_
# How much the choices matter that Araújo and Lamb leave unstated.
defaults:
  - override /hydra/launcher: cores

replicates: 12

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      game.sampling: whole,latest
      game.inputs: counts,shares
      predictor.width: 0.3,0.5,1.0
      evolution: static,plus
