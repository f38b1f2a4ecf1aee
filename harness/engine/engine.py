"""The engine's front: loads the base model once, and sizes the batches that a pack's runs share."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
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
from harness.engine.gradients import Gradient, GradientPass, Job, span_logprobs
from harness.engine.loading import load_model
from harness.engine.memory import Backoff, BatchSizes
from harness.engine.sampler import Generation, Request, generate
from harness.engine.tokenizer import load_tokenizer
from harness.records import Reply, Span

log = logging.getLogger(__name__)
Result = TypeVar("Result")


def _note(notes: list[str], note: str) -> None:
    if note not in notes:
        log.info(note)
        notes.append(note)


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
        self.note = partial(_note, self.notes)  # no method, since a cycle would keep the model alive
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
        free = hardware.free_bytes(self.device)
        self.pack_size = config.engine.pack_size or max(1, int(0.3 * free / footprint.run_bytes))
        self.sizes = BatchSizes.that_fit(footprint, free, config.engine, on_cpu=self.device.type == "cpu")
        self._sampling = Backoff("sampling", self.device, self.note)
        self._training = Backoff("training", self.device, self.note)

    def new_adapter(self, seed: int) -> Adapter:
        return Adapter(self.shape, self.device, seed)

    def sample(self, requests: Sequence[Request], on_progress: Callable[[int], Any] | None = None) -> list[Reply]:
        waiting: dict[object, list[Request]] = defaultdict(list)
        for request in dict.fromkeys(requests):
            waiting[request.adapter is None].append(request)
        replies: dict[Request, Reply] = {}
        for queue in waiting.values():
            while queue:
                drawn = self._sample_front(queue)
                replies.update(zip(queue, drawn, strict=False))
                del queue[: len(drawn)]
                if on_progress:
                    on_progress(len(drawn))
        return [replies[request] for request in requests]

    def start(self, requests: Sequence[Request]) -> Generation:
        """One batch, for a caller that steps it."""
        return Generation(self.backbone, requests, self.tokenizer.ends_turn, self.sizes.batch_tokens)

    def gradients(self, jobs: Sequence[Job]) -> list[Gradient]:
        """One per job. No two jobs may share an adapter."""
        return self._train(lambda sizes: GradientPass(self.backbone, jobs, **sizes).run())

    def logprobs(self, adapter: Adapter, spans: Sequence[Span]) -> dict[Span, list[float]]:
        """Of each span's target, as training computes them, with no gradient."""
        return self._train(lambda sizes: span_logprobs(self.backbone, adapter, spans, sizes["batch_tokens"]))

    def _train(self, work: Callable[[dict[str, int]], Result]) -> Result:
        sizes = {"batch_tokens": self.sizes.batch_tokens, "logit_positions": self.sizes.logit_positions}

        def divided(divisor: int) -> Result:
            return work({name: max(1, size // divisor) for name, size in sizes.items()})

        return self._training.run(divided, largest=max(sizes.values()))

    def _sample_front(self, queue: Sequence[Request]) -> list[Reply]:
        """Replies to as many of the first requests as fit in one batch."""
        longest = max(len(each.prompt) + each.max_new_tokens for each in queue[: self.sizes.rows_that_fit(1)])
        rows = min(len(queue), self.sizes.rows_that_fit(longest))

        def divided(divisor: int) -> list[Reply]:
            prefill_tokens = max(1, self.sizes.batch_tokens // divisor)
            return generate(self.backbone, queue[: max(1, rows // divisor)], self.tokenizer.ends_turn, prefill_tokens)

        return self._sampling.run(divided, largest=rows)
