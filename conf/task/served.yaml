# The prompts that reach `harness serve`.
_target_: harness.tasks.served.ServedPrompts
verifier: auto
sandbox: true
memory_gb: 2
workers: null
