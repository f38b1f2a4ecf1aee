_target_: harness.tasks.code.benchmarks.Mbpp
path: null
seed: 0
heldout_fraction: 0.4
validation_fraction: 0.1
sandbox: true
memory_gb: 2
workers: null
