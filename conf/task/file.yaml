_target_: harness.tasks.user_file.FileTasks
path: ???
validation_path: null
heldout_path: null
subset: null
drop_overlap: false
columns: {prompt: prompt, answer: answer, id: id, solution: solution, domain: domain}
verifier: auto
timeout_seconds: 60
encoding: null
seed: 0
heldout_fraction: 0.2
validation_fraction: 0.1
sandbox: true
memory_gb: 2
workers: null
