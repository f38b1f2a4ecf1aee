# `recommended` on a model that nothing was tuned on.
defaults:
  - recommended
  - override /model: smollm2_360m
  - _self_

train:
  gradient_shares_every: 0
eval:
  limit: 500
  validation_limit: 0
