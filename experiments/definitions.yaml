# Which loss does the harm: the default mixture under both sets of definitions, then with one historical loss at a time.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      losses: default,historical,historical_coh,historical_kto,historical_unlike,historical_kl
      seed: 0,1,2

arm:
  name: ${hydra:runtime.choices.losses}
  own_settings: [losses.coh, losses.kto, losses.unlike, losses.kl]
train:
  steps: 40
  gradient_shares_every: 12
eval:
  validation_limit: 0
