# @package _global_
# Generators with open answers, at sizes that SmolLM2-135M and -360M partly solve.
task:
  _target_: harness.tasks.gym.GymTasks
  name: [chain_sum, products, lcm, number_sequence, needle_haystack, number_format]
  options:
    chain_sum: {max_terms: 2, max_digits: 2}
    products: {max_digits: 2}
    lcm: {max_value: 20}
    number_sequence: {min_terms: 5, max_complexity: 1, min_value: 0, max_value: 100}
    needle_haystack: {min_num_statements: 4, max_num_statements: 6}
    number_format: {min_num_candidates: 3, max_num_candidates: 3, min_n: 1, max_n: 100}
  prompt_template: "State the final answer to the following problem: {prompt}\nDo not explain."
  size: 600
  seed: 0
  sandbox: true
  memory_gb: 2
  workers: null

sampling:
  max_new_tokens: 28
