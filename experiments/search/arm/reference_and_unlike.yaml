# The reference solution, and a push at the token where a wrong answer begins.
weights: {sft_reference: 1, unlike: 0.2}
routes:
  correct: [sft_reference]
  wrong: [sft_reference, unlike]
  ambiguous: [sft_reference]
