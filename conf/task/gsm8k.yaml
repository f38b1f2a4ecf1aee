_target_: harness.tasks.gsm8k.Gsm8k
path: null
seed: 0
validation_fraction: 0.05
