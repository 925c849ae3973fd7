# @package _global_
# The four figures of Araújo and Lamb: attendance's mean and standard deviation, with and without evolution.
defaults:
  - override /hydra/launcher: cores

replicates: 100

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      evolution: static,plus
