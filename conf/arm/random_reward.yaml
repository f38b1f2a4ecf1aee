# The control for gains that need no signal.
defaults:
  - sft_only
  - override /judge@_global_.judge: random
