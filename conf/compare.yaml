# `harness compare`. Its own keys are in harness/config.py.
defaults:
  - config
  - _self_

# Brings in the defaults, and leaves what an experiment sets.
compare: {}
