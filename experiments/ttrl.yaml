# Plain and guarded voting against the random control. They train on every other domain, and are scored on all ten.
# Six seeds, since they differ far more than in the other experiments.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: ttrl,ttrl_guarded,random_reward
      seed: 0,1,2,3,4,5

task:
  train_domains: [propositional, arithmetic, sets, kinship, counting]
train:
  steps: 40
  gradient_shares_every: 0
eval:
  validation_limit: 0
