"""Each objective's part in a step's gradient, from one further pass per objective. Nothing here reaches training."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from harness.engine.engine import Engine
from harness.engine.gradients import Gradient, Job


def objective_gradients(engine: Engine, jobs: Sequence[Job], totals: Sequence[Gradient]) -> list[dict[str, Tensor]]:
    parts: list[dict[str, Tensor]] = [{} for _ in jobs]
    for name in dict.fromkeys(entry.objective for job in jobs for entry in job.spec.entries):
        passes = {}
        for index, job in enumerate(jobs):
            entries = tuple(entry for entry in job.spec.entries if entry.objective == name)
            if len(entries) == len(job.spec.entries):
                parts[index][name] = totals[index].values
            elif entries:
                baseline = job.spec.baseline if getattr(job.losses[name], "reads_baseline", False) else ()
                passes[index] = replace(job, spec=replace(job.spec, entries=entries, baseline=baseline))
        for index, gradient in zip(passes, engine.gradients(list(passes.values())), strict=True):
            parts[index][name] = gradient.values
    return parts


def gradient_shares(engine: Engine, jobs: Sequence[Job], totals: Sequence[Gradient]) -> list[dict[str, Any] | None]:
    """Each objective's projection on the total, its norm, and the cosine of each pair. None for no gradient."""
    shares: list[dict[str, Any] | None] = []
    for parts, total in zip(objective_gradients(engine, jobs, totals), totals, strict=True):
        names = sorted(parts)
        vectors = torch.stack([*(parts[name] for name in names), total.values])
        dots = [[(one * other).sum().item() for other in vectors] for one in vectors]
        norms = [dots[index][index] ** 0.5 for index in range(len(dots))]
        if not norms[-1] > 0:
            shares.append(None)
            continue
        cosines = {
            f"{names[one]}/{names[other]}": dots[one][other] / (norms[one] * norms[other])
            for one, other in combinations(range(len(names)), 2)
            if norms[one] and norms[other]
        }
        share = {name: dots[index][-1] / dots[-1][-1] for index, name in enumerate(names)}
        shares.append({"share": share, "norm": dict(zip(names, norms, strict=False)), "cosine": cosines})
    return shares
