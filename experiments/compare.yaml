# For `harness compare`: four arms on the logic tasks, sized for two CPU cores.
hydra:
  sweeper:
    params:
      arm: rloo,dpo,sft_reference,dapo

train:
  steps: 32
sampling:
  max_new_tokens: 24
eval:
  every: 0
  validation_limit: 80
  heldout_limit: 200
compare:
  seeds: 4
