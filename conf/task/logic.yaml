# @package _global_
task:
  _target_: harness.tasks.logic.LogicTasks
  difficulty: 1
  seed: 0
  domains: [propositional, syllogism, arithmetic, sequence, sets, boolean, kinship, parity, counting, ordering]
  train_domains: null
  exclude_seed: null

sampling:
  max_new_tokens: 48
