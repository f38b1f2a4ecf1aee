# `routing_cpu` as the original's step logs show it: binary grades, and neither CoH nor KTO in any arm.
# `buggy` is left out, since that is how it trains already.
defaults:
  - routing_cpu
  - override /judge: binary
  - _self_

hydra:
  sweeper:
    params:
      arm: no_unlike,unlike_enabled

arm:
  name: ${hydra:runtime.choices.arm}_logged
  weights: {coh: 0, kto: 0}
