# Sees only whether a reply was right.
weights: {sft: 1, kto: 1}
routes:
  correct: [sft, kto]
  wrong: [kto]
  ambiguous: [kto]
