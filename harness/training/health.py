"""What ends a run as failed after a step."""

import math

from harness.errors import Diverged, RunsFailed
from harness.runs.rows import StepRecord
from harness.training.run import Run

_LARGEST_GAP = {"float32": 0.05, "bfloat16": 0.5}
"""In nats per token: many times what rounding gives."""


def check_health(run: Run, record: StepRecord) -> None:
    sampled = sum(sum(rollout.reply.logprobs) for rollout in record.rollouts)
    if record.diverged or not math.isfinite(sampled):
        raise Diverged(f"a loss, gradient or probability was not finite at step {run.step}")
    largest = _LARGEST_GAP[run.folder.description["model"]["dtype"]]
    gap = record.logprob_gap
    if gap is not None and not gap <= largest:
        raise RunsFailed(
            f"logprob_gap is {gap:.3g} at step {run.step}, above {largest}: the sampler and the "
            "trainer disagree on this device, so the updates would be wrong. Try engine.fused=false"
        )
    judge_errors = [each.failure for each in record.judgements if each.failure is not None]
    lasting = run.history.failed_steps >= run.config.train.judge_patience
    if judge_errors and (lasting or (run.done and not run.history.ever_graded)):
        raise RunsFailed(f"the judge gave only errors for {run.history.failed_steps} steps: {judge_errors[0]}")
