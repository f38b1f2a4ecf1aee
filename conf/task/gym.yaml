_target_: harness.tasks.gym.GymTasks
name: ???
options: {}
size: 1400
seed: 0
sandbox: true
memory_gb: 2
workers: null
