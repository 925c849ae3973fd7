# @package _global_
# The whole study of Nannen and Eiben (2006): both models in 18 environments.
defaults:
  - override /task: calibrate
  - override /game: economy
  - override /hydra/launcher: cores

steps: 200  # these hold 99.8% of the discounted weight

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      game.agents: 200,2000
      game.nonviable: 2,20,200
      game.vulnerability: low,moderate,high
      evolution: imitation,imitation_by_rank
