"""How large batches are, by the model's footprint and the free memory. `harness plan` reads it too, so no torch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from harness.config import EngineConfig
from harness.engine.footprint import Footprint

# More memory than this makes a CPU little faster, and other programs may want it.
_CPU_CACHE_BYTES = 1.5e9
_CPU_ACTIVATION_BYTES = 2e9
# With fewer rows a token costs about the same, so these get more room for their cache if it is free.
_EFFICIENT_ROWS = 16


@dataclass(frozen=True, kw_only=True)
class BatchSizes:
    """They follow the free memory, and change the rounding. So a checkpoint keeps them."""

    decode_rows: int
    cache_tokens: int
    ample_cache_tokens: int
    batch_tokens: int
    logit_positions: int
    logit_rows: int

    @classmethod
    def that_fit(cls, footprint: Footprint, free_bytes: int, config: EngineConfig) -> "BatchSizes":
        # The caps are where larger batches stop being faster: a CPU wants its operands in cache.
        on_cpu = footprint.on_cpu
        activation_bytes = min(0.25 * free_bytes, _CPU_ACTIVATION_BYTES if on_cpu else free_bytes)
        fitting_tokens = max(1, int(activation_bytes / footprint.activation_bytes_per_token))
        logit_bytes = min(0.01 * free_bytes, 2**25 if on_cpu else 2**30)
        return cls(
            decode_rows=config.decode_rows or (256 if on_cpu else 2048),
            cache_tokens=int(0.3 * free_bytes / footprint.cache_bytes_per_token),
            ample_cache_tokens=int((_CPU_CACHE_BYTES if on_cpu else free_bytes) / footprint.cache_bytes_per_token),
            batch_tokens=config.micro_batch_tokens or min(fitting_tokens, 2560 if on_cpu else 16384),
            logit_positions=max(1, int(logit_bytes / (4 * footprint.vocabulary))),
            logit_rows=max(1, int(0.01 * free_bytes / (4 * footprint.vocabulary))),
        )

    def resumed(self, saved: Mapping[str, int], config: EngineConfig) -> "BatchSizes":
        """A checkpoint's sizes, but for those that the user sets and those that are far from what fits here."""
        explicit = {"decode_rows": config.decode_rows, "batch_tokens": config.micro_batch_tokens}
        own = {name: size for name, size in asdict(self).items() if name in saved and not explicit.get(name)}
        return replace(self, **{name: saved[name] for name, size in own.items() if size / 4 <= saved[name] <= 2 * size})

    def divided(self, divisor: int) -> "BatchSizes":
        """For a training pass in less memory."""
        batch_tokens = max(1, self.batch_tokens // divisor)
        return replace(self, batch_tokens=batch_tokens, logit_positions=max(1, self.logit_positions // divisor))

    def rows_that_fit(self, longest: int) -> int:
        worthwhile = max(_EFFICIENT_ROWS, self.ample_cache_tokens // longest)
        return max(1, min(self.decode_rows, self.logit_rows, worthwhile, self.cache_tokens // longest))
