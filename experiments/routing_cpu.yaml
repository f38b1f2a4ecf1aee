# `routing` for two CPU cores. It takes MBPP+, since a small model solves none of HumanEval+'s held-out tasks.
defaults:
  - override /task: mbpp
  - override /losses: historical

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: buggy,no_unlike,unlike_enabled
      seed: 0,1,2

train:
  steps: 20
  gradient_shares_every: 18
sampling:
  max_new_tokens: 96
eval:
  every: 0
  validation_limit: 0
