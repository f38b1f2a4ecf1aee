# `harness compare`. Its own keys are in harness/config.py.
defaults:
  - config
  - compare_schema@compare
  - _self_
