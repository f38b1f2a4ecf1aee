# Keeps a right reply, and learns the reference solution in place of any other.
weights: {sft: 1, sft_reference: 1}
routes:
  correct: [sft]
  wrong: [sft_reference]
  ambiguous: [sft_reference]
