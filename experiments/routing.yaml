# The routing comparison at full size, for a GPU: HumanEval+ 0 to 99 to train on, 100 to 163 held out.
defaults:
  - override /model: qwen2_5_coder_1_5b
  - override /task: humaneval
  - override /losses: historical

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: buggy,no_unlike,unlike_enabled
      seed: 0,1,2

train:
  steps: 200
