"""Compiles functions of tensors to native code with PyTorch's AOTInductor, and keeps the code in the user's cache.

Unlike `torch.compile`, that costs a later process nothing, and one piece of code serves every batch size.
"""

import hashlib
import logging
import os
import platform
import re
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, nn

from harness.cache import cache_folder
from harness.engine.hardware import is_out_of_memory
from harness.errors import first_line

log = logging.getLogger(__name__)

Kernel = Callable[[list[Tensor]], list[Tensor]]
"""Its tensors must be contiguous, and of the types and fixed sizes that it was compiled for. Nothing checks that."""

# Only loops are planned by these. They are fixed, so that the code does not depend on which job came first.
_TYPICAL_SIZES = {"N": 37, "L": 101, "T": 211, "R": 7}
_OPTIONS = {
    "assert_indirect_indexing": False,
    "cpp.dynamic_threads": True,
    "cpp.threads": 8,
    "cpp.enable_floating_point_contract_flag": "fast",
}
_TOLERANCE = 0.05


def why_not_compiled(device: torch.device) -> str | None:
    if (device.type, platform.system(), platform.machine()) != ("cpu", "Linux", "x86_64"):
        return "it covers only x86 CPUs under Linux"
    if not shutil.which(program := os.environ.get("CXX", "g++")):
        return f"there is no C++ compiler ({program})"
    return None


class Compiler:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        flags = re.findall(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[0]
        sources = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
        self._environment = repr((torch.__version__, torch.backends.cpu.get_cpu_capability(), flags))
        self._environment += hashlib.sha256(b"".join(sources)).hexdigest()

    def kernel(
        self, name: str, function: Kernel, tensors: Sequence[Tensor], free: Sequence[str], settings: object
    ) -> Kernel | None:
        """For tensors like these, on which new code is checked against the function. None if it cannot be compiled.

        `free` has, for each tensor, a letter for each leading dimension whose size may change. `settings` holds
        whatever the function reads besides its tensors.
        """
        fixed = [
            (tensor.shape[len(letters) :], tensor.dtype, tensor.layout)
            for tensor, letters in zip(tensors, free, strict=True)
        ]
        digest = hashlib.sha256(repr((self._environment, name, fixed, settings)).encode()).hexdigest()
        try:
            file = cache_folder("kernels") / f"{digest}.pt2"
            with FileLock(file.with_suffix(".lock")):
                if not file.exists():
                    _compile(name, function, tensors, free, file)
            return _load(file)
        except Exception as error:  # a compiler or a cache folder can fail in any way, and neither is needed
            if is_out_of_memory(error):
                raise
            self._note(f"{name} is not compiled, and so slower: {first_line(error)[:200]}")
            return None


class _Exported(nn.Module):
    def __init__(self, function: Kernel) -> None:
        super().__init__()
        self.forward = function


def _typical(tensor: Tensor, letters: str) -> Tensor:
    return torch.zeros(
        *(_TYPICAL_SIZES[letter] for letter in letters), *tensor.shape[len(letters) :], dtype=tensor.dtype
    )


@torch.no_grad()
def _compile(name: str, function: Kernel, examples: Sequence[Tensor], free: Sequence[str], file: Path) -> None:
    log.info(f"Compiling {name} for this model and machine. That happens once; engine.compile=false skips it")
    began = perf_counter()
    sizes = {letter: torch.export.Dim(letter) for letter in _TYPICAL_SIZES}
    shapes = [{dimension: sizes[letter] for dimension, letter in enumerate(letters)} for letters in free]
    typical = list(map(_typical, examples, free))
    with TemporaryDirectory(dir=file.parent) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about PyTorch's own use of itself
        draft = Path(scratch, file.name)
        program = torch.export.export(_Exported(function), (typical,), dynamic_shapes=(shapes,))
        torch._inductor.aoti_compile_and_package(program, package_path=str(draft), inductor_configs=dict(_OPTIONS))
        for compiled, expected in zip(_load(draft)(_copies(examples)), function(_copies(examples)), strict=True):
            if not (compiled - expected).float().norm() <= _TOLERANCE * expected.float().norm():
                raise ArithmeticError("the compiled code gives other results than the function")
        draft.replace(file)
    log.info(f"Compiled {name} in {perf_counter() - began:.0f} s")


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor if tensor.is_mkldnn else tensor.clone() for tensor in tensors]


def _load(file: Path) -> Kernel:
    # What `aoti_load_package` calls, without the seconds that importing Inductor takes.
    loader: Any = torch._C._aoti.AOTIModelPackageLoader(str(file), "model", False, 1, -1)
    kernel: Kernel = loader.run
    return kernel
