# `recommended` against GRPO and plain SFT, on held-out tasks that its search never saw.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      arm: recommended,grpo_tuned,sft_reference_tuned
      seed: 0,1,2

task:
  seed: 1
  exclude_seed: 0
eval:
  limit: 1000
  every: 20
  validation_limit: 150
