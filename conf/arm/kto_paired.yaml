# Correct replies are desirable, and all others undesirable.
weights: {kto: 1, kl: 0.05}
routes:
  correct: [kto, kl]
  wrong: [kto, kl]
  ambiguous: [kto, kl]
