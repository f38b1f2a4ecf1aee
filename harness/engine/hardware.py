"""Picks the device and the precision, and says how much memory is free."""

import ctypes
import gc
import mmap
import os
import platform
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness.config import ModelConfig
from harness.errors import require

_CGROUPS = Path("/sys/fs/cgroup")
# Only PyTorch's CUDA allocator has an error class for it. CUDA itself, its libraries, MPS and the CPU have messages.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|MemoryAllocation|_ALLOC_FAILED|ALLOCATION_FAILED|can't allocate memory|not enough memory|bad_alloc"
    r"|Invalid buffer size"
)


def pick_device(config: ModelConfig) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [name for name, found in present.items() if found]
    name = available[0] if config.device == "auto" else config.device
    require(name in available, "model.device", f"one that this machine has ({', '.join(available)})", name)
    return torch.device(name)


def pick_dtype(config: ModelConfig, device: torch.device) -> torch.dtype:
    wants_bfloat16 = _fast_at_bfloat16(device) if config.dtype == "auto" else config.dtype == "bfloat16"
    return torch.bfloat16 if wants_bfloat16 else torch.float32


def _fast_at_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Other CPUs and early Apple GPUs emulate it, more slowly than they run float32.
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] + cached
    available = psutil.virtual_memory().available
    # In a container or a Slurm job, the machine has more than this process may use.
    for group in _own_cgroups():
        if (file := group / "memory.max").is_file() and (limit := file.read_text().strip()).isdecimal():
            held = int((group / "memory.stat").read_text().split()[1])  # `anon` comes first; file caches can go
            available = min(available, max(0, int(limit) - held))
    return available


def _own_cgroups() -> list[Path]:
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    own = [Path(line.removeprefix("0::/")) for line in lines if line.startswith("0::/")]
    return [_CGROUPS / group for path in own for group in (path, *path.parents)]


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def free_cached_memory(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
    elif device.type == "mps":
        torch.mps.empty_cache()
    else:
        return_freed_memory()


def sent(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Numbers as a tensor on the device. A plain copy to a GPU would first wait for all that is queued there."""
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def peak_device_bytes(device: torch.device) -> int | None:
    return torch.cuda.max_memory_reserved() if device.type == "cuda" else None


def without_cudnn_attention() -> AbstractContextManager[object]:
    """It would plan anew for every shape, and shapes change at each step."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def tune_cpu_memory() -> None:
    """Stops glibc from returning each large tensor to the kernel, and faulting it in again at the next step."""
    # oneDNN and its wrapper each keep 1,024 matmuls compiled, at over half a megabyte each. A pass uses about 50.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "256")
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    trim_threshold = -1
    mmap_max = -4
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)
    # Asks for huge pages where the heap will grow. Until then this is address space, and takes no memory.
    libc.valloc.restype = ctypes.c_void_p
    size = ctypes.c_size_t(psutil.virtual_memory().total // 2)
    if start := ctypes.c_void_p(libc.valloc(size)):
        libc.madvise(start, size, mmap.MADV_HUGEPAGE)
        libc.free(start)


def page_out(tensor: Tensor) -> None:
    """For weights that were copied from a mapped file, whose pages would go on counting as this process's memory."""
    if platform.libc_ver()[0] == "glibc":
        madv_pageout = 21
        before = tensor.data_ptr() % mmap.PAGESIZE
        start = ctypes.c_void_p(tensor.data_ptr() - before)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(before + tensor.nbytes), madv_pageout)


def return_freed_memory() -> None:
    """For a process that runs for days, in which what `tune_cpu_memory` keeps would fragment and grow."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
