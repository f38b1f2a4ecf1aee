weights: {sft: 1, discourage: 0.2}
routes:
  correct: [sft]
  wrong: [discourage]
