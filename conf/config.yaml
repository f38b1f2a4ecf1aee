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
