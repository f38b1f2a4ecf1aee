# The original objectives, weighted so that none drowns the others.
weights: {sft: 1, coh: 1, unlike: 0.1}
routes:
  correct: [sft]
  wrong: [coh, unlike]
  ambiguous: []
