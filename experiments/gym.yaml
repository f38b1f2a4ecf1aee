# RL against SFT on the reasoning-gym preset, with what each costs in pass@k and on the logic tasks. Nothing is tuned.
defaults:
  - override /task: gym_small

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: grpo,sft_reference
      seed: 0,1,2

train:
  steps: 40
  lr: 6e-4
  gradient_shares_every: 0
eval:
  limit: 240
  every: 0
  validation_limit: 24
  samples: 4
  tasks:
    logic: {limit: 150, max_new_tokens: 32}
