# SFT on one rollout of the plurality answer. It never sees a reference.
defaults:
  - _self_
  - override /judge@_global_.judge: vote_first

weights: {sft: 1}
routes:
  correct: [sft]
