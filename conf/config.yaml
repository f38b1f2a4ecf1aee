# Every other key, with its default and meaning, is in harness/config.py.
defaults:
  - schema
  - _self_
  - model: smollm2_135m
  - task: logic
  - judge: verifier
  - losses: default
  - arm: default
  - experiment: null
  - override hydra/launcher: pack
  - override hydra/sweeper: grid
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# Every task takes these. TaskOptions has their meanings.
task:
  system_prompt: null
  prompt_template: null
  max_prompt_tokens: null
  rewards: null
  reward_weights: null
  reward_format: auto
  correct_at: 1

hydra:
  # The harness writes its own run folders below `out`.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${out}
    subdir: .
  job:
    name: harness
    chdir: false
