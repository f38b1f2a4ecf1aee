_target_: harness.tasks.code.benchmarks.HumanEval
path: null
seed: 0
heldout_fraction: null  # tasks 100 to 163; a fraction splits all 164 by the seed
validation_fraction: 0.1
sandbox: true
memory_gb: 2
workers: null
