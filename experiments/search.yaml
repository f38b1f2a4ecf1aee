# A candidate for a tuned arm: scored on validation, and never on the held-out split.
train:
  steps: 40
  gradient_shares_every: 0
eval:
  every: 0
  validation_limit: 500
  heldout_limit: 0
