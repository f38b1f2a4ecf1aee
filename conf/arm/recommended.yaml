# @package _global_
# The best of twelve candidates on the logic tasks' validation split. It sees reference solutions.
arm:
  weights: {sft_reference: 1, unlike: 0.05}
  routes:
    correct: [sft_reference]
    wrong: [sft_reference, unlike]
    ambiguous: [sft_reference]
  own_settings: [train.lr, train.steps, train.prompts_per_step, sampling.k]

train: {lr: 1e-3, steps: 80, prompts_per_step: 8}
sampling: {k: 1}
