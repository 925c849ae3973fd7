# @package _global_
# Which of the networks' width, depth and memory matter for the stability of El Farol.
defaults:
  - override /task: calibrate

calibration:
  metric: attendance_std
  direction: minimize
  space:
    predictor:
      hidden: {low: 2, high: 50, log: true}
      depth: [1, 3]
    game:
      memory: [2, 24]
