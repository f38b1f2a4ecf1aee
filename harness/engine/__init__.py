"""One frozen base model, many LoRA adapters: sample, score, step. Knows nothing of arms or judges."""
