# Sees the right answer, and no reference solution.
weights: {sft: 1, unlike: 0.2}
routes:
  correct: [sft]
  wrong: [unlike]
  ambiguous: []
