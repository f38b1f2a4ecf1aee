# `harness serve`. Its own keys are in harness/serve/settings.py.
defaults:
  - config
  - serve_schema@serve
  - _self_
  - override task: served
  - override arm: ttrl
