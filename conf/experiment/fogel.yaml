# @package _global_
# Our reconstruction of Fogel, Chellapilla and Angeline (1999): evolving linear autoregressive predictors.
defaults:
  - override /predictor: linear
  - override /evolution: plus

game:
  memory: 10
  windows: 12
  sampling: latest
evolution:
  sigma: 0.1
  generations: 10
