# The control that learns each prompt's reference solution, whatever the rollouts were.
weights: {sft_reference: 1}
routes:
  correct: [sft_reference]
  wrong: [sft_reference]
  ambiguous: [sft_reference]
