# The search's winner and its two rivals, on held-out tasks that no other experiment scores.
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
