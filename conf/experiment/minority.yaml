# @package _global_
# The classical Minority Game: two fixed lookup tables an agent.
defaults:
  - override /game: minority
