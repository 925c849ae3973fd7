# @package _global_
# Learners in the iterated dilemma meet only a group of fixed opponents. Their result is cooperation_learners_mean.
game:
  _target_: neuroevo.Dilemma
  agents: 21
  matching: between_groups
  groups:
    learners: {}
    opponents:
      agents: 1
      predictor:
        _target_: neuroevo.Strategy
        rule: tit_for_tat
      evolution:
        _target_: neuroevo.Static
        parents: 1
