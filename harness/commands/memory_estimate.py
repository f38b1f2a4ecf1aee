"""The peak memory of a pack, for `harness plan`, with batches as large as the engine makes them where there is room."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.engine.footprint import FUSED_FAMILIES, Footprint
from harness.engine.sizes import BatchSizes
from harness.setup import Setup

_ROOM_BYTES = 10**12
_LIBRARY_BYTES = 1.2e9
# A chunk's logits, the reference's and their slopes.
_LOGIT_COPIES = 3


def memory_lines(runs: Sequence[Setup], described: Mapping[str, Any], prompt_tokens: float) -> Iterator[str]:
    """One for each device and precision that the config allows."""
    config = runs[0].config
    fused = config.engine.fused and described.get("model_type") in FUSED_FAMILIES
    rank = max(run.config.lora.rank for run in runs)
    for place, on_cpu in (("CPU", True), ("GPU", False)):
        if config.model.device not in ("auto", *(("cpu",) if on_cpu else ("cuda", "mps"))):
            continue
        for dtype, size in (("bfloat16", 2), ("float32", 4)):
            is_likely = config.model.dtype == "auto" and (on_cpu or size == 2)
            if is_likely or config.model.dtype == dtype:
                footprint = Footprint.of(described, rank, size, on_cpu=on_cpu, fused=fused)
                parts = _parts(runs, footprint, prompt_tokens, size)
                listed = ", ".join(f"{name} {size / 1e9:.1f}" for name, size in parts.items())
                yield f"about {sum(parts.values()) / 1e9:.1f} GB in {dtype} on a {place} ({listed})"


def _parts(runs: Sequence[Setup], footprint: Footprint, prompt_tokens: float, bytes_per_value: int) -> dict[str, float]:
    engine = runs[0].config.engine
    pack = runs[: engine.pack_size]
    sizes = BatchSizes.that_fit(footprint, _ROOM_BYTES, engine)
    new_tokens = max(run.config.sampling.max_new_tokens for run in pack)
    longest = int(prompt_tokens + new_tokens)
    rollouts = [run.config.train.prompts_per_step * run.config.sampling.k for run in pack]
    scored = sum(len(run.scored_tasks("heldout")) for run in pack if run.config.eval.limit != 0)
    rows = min(max(sum(rollouts), scored), sizes.rows_that_fit(longest))
    sampling = rows * longest * footprint.cache_bytes_per_token
    step_tokens = max(rollouts) * new_tokens + max(run.config.train.prompts_per_step for run in pack) * prompt_tokens
    training = min(step_tokens, sizes.batch_tokens) * footprint.activation_bytes_per_token
    positions = min(step_tokens, max(new_tokens, sizes.logit_positions))
    training += _LOGIT_COPIES * positions * footprint.vocabulary * bytes_per_value
    return {
        "weights": footprint.weight_bytes + footprint.copied_weight_bytes,
        "adapters and optimizers": len(pack) * footprint.run_bytes,
        # A CPU's heap keeps what one phase frees, in pieces that seldom suit the other.
        "batches": sampling + training if footprint.on_cpu else max(sampling, training),
        "libraries": _LIBRARY_BYTES,
    }
