# The reference solution, and group-relative advantages.
weights: {sft_reference: 1, grpo: 0.5}
routes:
  correct: [sft_reference, grpo]
  wrong: [sft_reference, grpo]
  ambiguous: [sft_reference, grpo]
