"""What happens when a batch does not fit in memory."""

from collections.abc import Callable, Generator

import torch

from harness.engine import hardware
from harness.errors import RunsFailed, first_line

type Work[Result] = Generator[None, None, Result]
"""It yields wherever its caller may turn to something else."""

_FIRST_PATIENCE = 4
_MOST_PATIENCE = 64


def completed[Result](work: Work[Result]) -> Result:
    while True:
        try:
            next(work)
        except StopIteration as stop:
            result: Result = stop.value
            return result


class Backoff:
    """How far one phase's batches are cut after running out of memory. They grow back as batches succeed."""

    def __init__(self, phase: str, device: torch.device, note: Callable[[str], None]) -> None:
        self._phase = phase
        self._device = device
        self._note = note
        self._halvings = 0
        self._successes = 0
        self._patience = 0

    def run[Result](self, work: Callable[[int], Result], largest: int) -> Result:
        """Calls `work(divisor)` until it fits. `largest` is the divisor from which its batches get no smaller.

        The work must change no weights and seed itself, so that a retry is safe.
        """

        def in_one_step(divisor: int) -> Work[Result]:
            yield
            return work(divisor)

        return completed(self.steps(in_one_step, largest))

    def steps[Result](self, work: Callable[[int], Work[Result]], largest: int) -> Work[Result]:
        """`run`, for work that can be paused."""
        halvings = self._halvings
        is_first_try = True
        while True:
            try:
                with hardware.without_cudnn_attention():
                    result = yield from work(2**halvings)
                break
            except RuntimeError as error:
                if not hardware.is_out_of_memory(error):
                    raise
                cause = first_line(error)[:200]
            hardware.free_cached_memory(self._device)  # out here, where the error no longer holds the batch
            if not is_first_try:
                if 2**halvings >= largest:
                    raise RunsFailed(
                        f"one sequence does not fit in memory for {self._phase} ({cause}). "
                        "Lower train.max_sequence_tokens or sampling.max_new_tokens"
                    )
                halvings += 1
            is_first_try = False
        self._settle(halvings)
        return result

    def _settle(self, halvings: int) -> None:
        if halvings > self._halvings:
            self._note(f"out of memory: {self._phase} went on with 1/{2**halvings} of its batch size, and grows back")
            # Each failure costs a pass, so a size that keeps failing is tried less and less often.
            self._patience = min(max(2 * self._patience, _FIRST_PATIENCE), _MOST_PATIENCE)
            self._halvings = halvings
            self._successes = 0
        elif self._halvings:
            self._successes += 1
            if self._successes >= self._patience:
                self._halvings -= 1
