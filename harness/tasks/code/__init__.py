"""Code tasks: EvalPlus's benchmarks, the program in a reply, and its tests."""
