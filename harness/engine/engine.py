"""The engine's front: loads the base model once, and sizes the batches that a pack's runs share."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from harness.cache import hub_revision
from harness.config import Config
from harness.engine import hardware
from harness.engine.adapters import Adapter, AdapterShape
from harness.engine.backbone import Backbone
from harness.engine.footprint import Footprint
from harness.engine.fused import FusedBackbone, why_not_fused
from harness.engine.general import GeneralBackbone
from harness.engine.gradients import Gradient, GradientPass, Job
from harness.engine.loading import load_model
from harness.engine.sampler import Generation, Request, generate
from harness.engine.tokenizer import load_tokenizer
from harness.records import Reply

log = logging.getLogger(__name__)
Result = TypeVar("Result")
_SIZES = ("decode_rows", "cache_tokens", "batch_tokens", "logit_positions", "logit_rows")


class Engine:
    def __init__(self, config: Config) -> None:
        self.device = hardware.pick_device(config.model)
        self.dtype = hardware.pick_dtype(config.model, self.device)
        if self.device.type == "cpu":
            hardware.keep_freed_memory()
        model = load_model(config.model, self.device, self.dtype)
        text_config = model.config.get_text_config()
        eos_settings = [getattr(source, "eos_token_id", None) for source in (model.generation_config, text_config)]
        self.tokenizer = load_tokenizer(config.model, eos_settings)
        self.shape = AdapterShape.of(model, config.lora)
        self.context_tokens: int | None = getattr(text_config, "max_position_embeddings", None)
        self.notes: list[str] = []
        """Each fallback taken, for the run folders."""
        if not self.tokenizer.has_template:
            self.note("the model has no chat template, so prompts are plain 'User: ... Assistant:' text")
        obstacle = why_not_fused(model.config) if config.engine.fused else "engine.fused is false"
        if obstacle:
            self.note(f"the fused path is off: {obstacle}")
        self.backbone: Backbone = GeneralBackbone(model, self.shape) if obstacle else FusedBackbone(model)
        folder = Path(config.model.name)
        self.description = {
            "name": str(folder.resolve()) if folder.is_dir() else config.model.name,
            "revision": hub_revision(config.model.name, config.model.revision),
            "device": self.device.type,
            "dtype": str(self.dtype).removeprefix("torch."),
            "fused": not obstacle,
        }

        footprint = Footprint.of(text_config.to_dict(), config.lora.rank, self.dtype.itemsize)
        free, on_cpu = hardware.free_bytes(self.device), self.device.type == "cpu"
        self.pack_size = config.engine.pack_size or max(1, int(0.3 * free / footprint.run_bytes))
        # The caps are where larger batches stop being faster: a CPU wants its operands in cache.
        self._decode_rows = config.engine.decode_rows or (256 if on_cpu else 2048)
        self._cache_tokens = int(0.3 * free / footprint.cache_bytes_per_token)
        fitting_tokens = max(1, int(0.25 * free / footprint.activation_bytes_per_token))
        self._batch_tokens = config.engine.micro_batch_tokens or min(fitting_tokens, 2560 if on_cpu else 16384)
        self._logit_positions = max(1, int(min(0.01 * free, 2**25 if on_cpu else 2**30) / (4 * footprint.vocabulary)))
        self._logit_rows = max(1, int(0.01 * free / (4 * footprint.vocabulary)))

    @property
    def sizes(self) -> dict[str, int]:
        """They follow the free memory, and change the rounding. So a checkpoint keeps them."""
        return {name: getattr(self, f"_{name}") for name in _SIZES}

    def take_sizes(self, sizes: Mapping[str, int]) -> None:
        """Unless this machine has far less room than the one that saved them."""
        if all(sizes[name] <= 2 * size for name, size in self.sizes.items()):
            vars(self).update({f"_{name}": sizes[name] for name in _SIZES})

    def new_adapter(self, seed: int) -> Adapter:
        return Adapter(self.shape, self.device, seed)

    def sample(self, requests: Sequence[Request], on_progress: Callable[[int], Any] | None = None) -> list[Reply]:
        waiting: dict[object, list[Request]] = defaultdict(list)
        for request in dict.fromkeys(requests):
            waiting[request.adapter is None].append(request)
        replies: dict[Request, Reply] = {}
        for queue in waiting.values():
            while queue:
                drawn = self._within_memory(self._sample_front, queue)
                replies.update(zip(queue, drawn, strict=False))
                del queue[: len(drawn)]
                if on_progress:
                    on_progress(len(drawn))
        return [replies[request] for request in requests]

    def start(self, requests: Sequence[Request]) -> Generation:
        """One batch, for a caller that steps it."""
        return Generation(self.backbone, requests, self.tokenizer.ends_turn, self._batch_tokens)

    def rows_that_fit(self, longest: int) -> int:
        return max(1, min(self._decode_rows, self._logit_rows, self._cache_tokens // longest))

    def gradients(self, jobs: Sequence[Job]) -> list[Gradient]:
        """One per job. No two jobs may share an adapter."""
        return self._within_memory(self._gradients, jobs)

    def _sample_front(self, queue: Sequence[Request]) -> list[Reply]:
        """Replies to as many of the first requests as fit in one batch."""
        longest = max(len(request.prompt) + request.max_new_tokens for request in queue[: self.rows_that_fit(1)])
        front = queue[: self.rows_that_fit(longest)]
        return generate(self.backbone, front, self.tokenizer.ends_turn, self._batch_tokens)

    def _gradients(self, jobs: Sequence[Job]) -> list[Gradient]:
        sizes = {"batch_tokens": self._batch_tokens, "logit_positions": self._logit_positions}
        return GradientPass(self.backbone, jobs, **sizes).run()

    def _within_memory(self, work: Callable[[Any], Result], items: Sequence[Any]) -> Result:
        """Halves the batches until `work` fits. It changes no weights and seeds itself, so a retry is safe."""
        while True:
            try:
                with hardware.without_cudnn_attention():
                    return work(items)
            except RuntimeError as error:
                smallest = max(self._decode_rows, self._batch_tokens, self._logit_positions) == 1
                if smallest or not hardware.is_out_of_memory(error):
                    raise
            self._decode_rows, self._batch_tokens, self._logit_positions = (
                max(1, size // 2) for size in (self._decode_rows, self._batch_tokens, self._logit_positions)
            )
            self.note(f"out of memory: now {self._decode_rows} rows per decode, {self._batch_tokens} tokens per batch")

    def note(self, note: str) -> None:
        log.info(note)
        self.notes.append(note)
