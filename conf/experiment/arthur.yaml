# @package _global_
# Our reconstruction of Arthur (1994): each agent holds 12 rules and follows the one that has lately been most accurate.
defaults:
  - override /predictor: rules
  - override /evolution: static

game:
  sampling: latest
evolution:
  parents: 12
