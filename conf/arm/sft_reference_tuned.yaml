# @package _global_
# `recommended` with its reference solutions alone.
defaults: [recommended, _self_]

arm:
  weights: {unlike: 0}
