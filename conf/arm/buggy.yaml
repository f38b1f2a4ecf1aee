# A reconstruction of the routing study's faulty arm: it requests the default mixture and trains on SFT and KL.
defaults:
  - default
  - _self_
  - override /judge@_global_.judge: binary

tokenizer: false
declared_drops: [coh, unlike, kto]
