# What to hold the mixtures against, on the same budget as `mixture`.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: grpo,random_reward,sft_reference,kto_paired
      seed: 0,1,2

train:
  steps: 200
