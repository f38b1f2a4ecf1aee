"""What loop.py works with: a run's state, its verdicts, its evaluations and its checkpoints."""
