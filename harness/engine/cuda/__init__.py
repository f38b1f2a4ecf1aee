"""Triton kernels for NVIDIA GPUs. Each stands in for plain PyTorch code of the engine, and is tested against it."""
