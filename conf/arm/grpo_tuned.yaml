# @package _global_
# The best of twelve settings of `grpo` on the logic tasks' validation split, at twice the rollouts of `recommended`.
defaults: [grpo@arm, _self_]

arm:
  own_settings: [train.lr, train.steps, train.prompts_per_step, sampling.k, sampling.temperature]

train: {lr: 6e-4, steps: 80, prompts_per_step: 4}
sampling: {k: 4, temperature: 0.6}
