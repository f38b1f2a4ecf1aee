"""Without a GPU, Triton runs its kernels in NumPy. It must be told before anything imports it."""

import os

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
