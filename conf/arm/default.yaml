# The original mixture, and the standard routes that other arms start from.
weights: {sft: 0.1, coh: 1, kto: 1, unlike: 0.5, kl: 0.05}
routes:
  correct: [sft, kl]
  wrong: [coh, unlike, kl]
  ambiguous: [kto, kl]
