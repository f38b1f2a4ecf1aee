"""Chooses which of the engine's parts run as compiled code on this device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from harness.engine import softmax
from harness.engine.compiler import Compiler, why_not_compiled
from harness.engine.fused_decoder import FusedDecoder
from harness.engine.preparations import Gate, Norm
from harness.engine.sampler import Generation
from harness.errors import first_line

# On a CPU a smaller model is a toy, whose whole run takes less time than compiling.
_WORTH_COMPILING_PARAMETERS = 20_000_000
_OLDEST_GPU = (8, 0)


@dataclass(frozen=True)
class Kernels:
    """The defaults are plain PyTorch."""

    norm: type[Norm] = Norm
    gate: type[Gate] = Gate
    measure: softmax.Measure = softmax.measure
    decoder: type[FusedDecoder] = FusedDecoder
    generation: type[Generation] = Generation
    compiler: Compiler | None = None


def choose_kernels(model: Any, wanted: bool | None, note: Callable[[str], None]) -> Kernels:
    on_gpu = model.device.type == "cuda"
    if wanted is None:  # not on a GPU, since the Triton kernels have run only in Triton's interpreter
        wanted = model.device.type == "cpu" and model.num_parameters() >= _WORTH_COMPILING_PARAMETERS
    if not wanted:
        return Kernels()
    if obstacle := _why_not_triton(model.device) if on_gpu else why_not_compiled(model.device):
        note(f"nothing is compiled, which is slower: {obstacle}")
        return Kernels()
    return triton_kernels() if on_gpu else Kernels(compiler=Compiler(note))


def triton_kernels() -> Kernels:
    from harness.engine.cuda import decoder, generation, preparations, vocabulary  # only CUDA's PyTorch brings Triton

    return Kernels(
        norm=preparations.Norm,
        gate=preparations.Gate,
        measure=vocabulary.measure,
        decoder=decoder.TritonDecoder,
        generation=generation.OverlappedGeneration,
    )


def _why_not_triton(device: torch.device) -> str | None:
    if torch.version.hip or torch.cuda.get_device_capability(device) < _OLDEST_GPU:
        return "the kernels need an NVIDIA GPU of the Ampere generation or later"
    try:
        triton_kernels().gate()(torch.zeros(1, 2, device=device))
    except Exception as error:  # it needs its package, a C compiler, Python's headers and a cache folder
        return f"Triton does not run here ({first_line(error)[:200]})"
    return None
