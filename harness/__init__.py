"""Sweep RLVR loss mixtures, and see what each arm really trained on."""
