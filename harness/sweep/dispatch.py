"""Trains packs here, on Ray, or on Slurm through submitit. A pack goes on from its checkpoint, so it can be retried.

Every machine must see `out`, the data and the working folder at the same paths.
"""

import dataclasses
import logging
import os
import platform
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from harness.errors import UserError, require
from harness.runs.contents import describe_runs
from harness.runs.folder import RunFolder
from harness.setup import Setup
from harness.sweep.garbage import collect_garbage_less_often
from harness.sweep.placement import Placed, has_work
from harness.training.judging import check_ready

log = logging.getLogger(__name__)

_SETTINGS_IN_THE_ENVIRONMENT = (
    *("OPENAI_BASE_URL", "HF_ENDPOINT", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"),
    *("WANDB_MODE", "WANDB_BASE_URL", "WANDB_PROJECT", "WANDB_ENTITY", "WANDB_RUN_GROUP", "WANDB_TAGS"),
)
"""They say where data may go, and the workers of an existing Ray cluster do not inherit them."""
_SLURM_MEMORY_GB = 64


Dispatch = Callable[[Sequence[Sequence[Placed]]], None]
"""Trains groups of runs. Each group can share a model."""


def by_model(runs: Iterable[Placed]) -> list[list[Placed]]:
    """The groups that can share a model, and have work left."""
    groups: dict[str, list[Placed]] = defaultdict(list)
    for run in runs:
        config = run.setup.config
        groups[repr((config.model, config.lora, config.engine))].append(run)
    return [group for group in groups.values() if any(map(has_work, group))]


def train_here(groups: Sequence[Sequence[Placed]]) -> None:
    # Imported this late so that a mistake is reported before torch takes its seconds to load.
    from harness.sweep.packs import train_on_one_model

    for group in groups:
        train_on_one_model(group)


class PackedRun(NamedTuple):
    """A `Placed`, with plain settings for its setup."""

    path: Path
    settings: dict[str, Any]
    position: int
    siblings: Sequence[str]
    rung: int | None


@dataclass(frozen=True)
class PackJob:
    """Plain settings, so that it travels light."""

    runs: Sequence[PackedRun]
    folder: Path
    import_paths: Sequence[str]
    own_paths: tuple[str, ...]
    """Those of the user's own code."""
    command: str
    environment: Mapping[str, str] = field(default_factory=dict)
    """Never a secret, since submitit writes the job to a file."""
    needs_gpu: bool = False

    def __call__(self) -> None:
        collect_garbage_less_often()
        os.environ.update(self.environment)
        os.chdir(self.folder)
        sys.path += [path for path in self.import_paths if path not in sys.path]
        logging.basicConfig(format="%(message)s")
        logging.getLogger("harness").setLevel(logging.INFO)
        # Described anew, since a job may wait in a queue while its files change.
        setups = [Setup.of(run.settings) for run in self.runs]
        setups = [replace(setup, import_paths=self.own_paths, command=self.command) for setup in setups]
        for setup in setups:
            check_ready(setup)
        if (
            self.needs_gpu
            and setups[0].config.model.device == "auto"
            and not import_module("torch").cuda.is_available()
        ):
            raise UserError(
                f"hydra/launcher: the pack asked for a GPU, and PyTorch finds none on {platform.node()}. "
                "To train on the CPU, set model.device=cpu"
            )
        pack = [
            Placed(run.path, setup, about, run.position, run.siblings, run.rung)
            for run, setup, about in zip(self.runs, setups, describe_runs(setups), strict=True)
        ]
        train_here([pack])

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or at the time limit, and requeues what it returns."""
        return import_module("submitit.helpers").DelayedSubmission(self)


def _jobs(groups: Sequence[Sequence[Placed]], runs_per_pack: int) -> list[PackJob]:
    require(runs_per_pack >= 1, "hydra.launcher.runs_per_pack", "at least 1", runs_per_pack)
    # Cut before the finished ones are left out, so that the same command always makes the same packs.
    packs = [group[start : start + runs_per_pack] for group in groups for start in range(0, len(group), runs_per_pack)]
    return [
        PackJob(
            [
                PackedRun(run.path, dataclasses.asdict(run.setup.config), run.position, run.siblings, run.rung)
                for run in pack
            ],
            Path.cwd(),
            sys.path,
            pack[0].setup.import_paths,
            pack[0].setup.command,
        )
        for pack in packs
        if any(map(has_work, pack))
    ]


def _optional(package: str, extra: str) -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        raise UserError(f'hydra/launcher: it needs {package}. In the checkout: pip install ".[{extra}]"') from error


def _collect(jobs: Sequence[PackJob], results: Sequence[Any]) -> None:
    """Waits for all, since one pack's failure must not cost the others."""
    mistakes = []
    for job, result in zip(jobs, results, strict=True):
        try:
            result()
        except Exception as error:
            cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
            log.error("The pack of %s failed: %s", job.runs[0].path.name, cause)
            if not any(RunFolder(run.path).description for run in job.runs):
                mistakes.append(cause)
    if mistakes and len(mistakes) == len(jobs):
        raise UserError(f"no pack could start: {mistakes[0]}")


@contextmanager
def local_ray_only() -> Iterator[None]:
    """A cluster that is started inside this listens on loopback, and contacts nothing else.

    Ray's dashboard process asks cloud metadata addresses and reports home even with usage statistics off. No option
    leaves it out, hence the patch.
    """
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    # At Ray's own 15, a worker that shares a core with another busy program gets 3% of it.
    os.environ.setdefault("RAY_worker_niceness", "0")
    _optional("ray", "ray")
    with patch("ray._private.node.Node.start_api_server"):
        yield


def on_ray(
    groups: Sequence[Sequence[Placed]],
    *,
    address: str | None,
    runs_per_pack: int,
    gpus_per_pack: float | None,
    cpus_per_pack: int | None,
    retries: int,
) -> None:
    if not (jobs := _jobs(groups, runs_per_pack)):
        return
    address = address or os.environ.get("RAY_ADDRESS")
    with nullcontext() if address else local_ray_only():
        ray = _optional("ray", "ray")
        if ours := not ray.is_initialized():
            try:
                ray.init(address=address or "local")
            except ConnectionError as error:
                raise UserError(f"hydra.launcher.address: no Ray cluster answers at {address}: {error}") from error
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        gpus = float(any(node.get("GPU") for node in nodes)) if gpus_per_pack is None else gpus_per_pack
        # Ray gives a task as many threads as it asks CPUs for: by default, its share of the smallest node.
        shares = [node["CPU"] / max(1, node.get("GPU", 0) / gpus if gpus else len(jobs) / len(nodes)) for node in nodes]
        cpus = cpus_per_pack or max(1, int(min(shares, default=1)))
        # A process per pack, so that its model's memory is returned.
        environment = {name: os.environ[name] for name in _SETTINGS_IN_THE_ENVIRONMENT if name in os.environ}
        jobs = [replace(job, environment=environment, needs_gpu=gpus > 0) for job in jobs]
        train = ray.remote(num_gpus=gpus, num_cpus=cpus, max_retries=retries, max_calls=1)(_call)
        _collect(jobs, [lambda pending=pending: ray.get(pending) for pending in map(train.remote, jobs)])
    finally:
        if ours:
            ray.shutdown()


def _call(job: PackJob) -> None:
    job()


def _on_local_gpus(jobs: Sequence[PackJob], chosen: Sequence[int] | None) -> list[PackJob]:
    """One GPU each, in turn. submitit's local executor would hide them all, or give every job the first."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = list(map(str, chosen or ())) or (visible.split(",") if visible is not None else _all_gpus())
    return [replace(job, environment={"CUDA_VISIBLE_DEVICES": gpu}) for job, gpu in zip(jobs, cycle(gpus or [""]))]


def _all_gpus() -> list[str]:
    return [str(number) for number in range(import_module("torch").cuda.device_count())]


def on_submitit(
    groups: Sequence[Sequence[Placed]],
    *,
    cluster: str,
    runs_per_pack: int,
    max_requeues: int,
    parameters: Mapping[str, Any],
) -> None:
    if not (jobs := _jobs(groups, runs_per_pack)):
        return
    submitit = _optional("submitit", "slurm")
    logs = groups[0][0].path.parent / ".submitit"
    parameters = {key: value for key, value in parameters.items() if value is not None}
    if cluster == "local":
        jobs = _on_local_gpus(jobs, parameters.get("visible_gpus"))
    else:
        jobs = [replace(job, needs_gpu=bool(parameters.get("gpus_per_node"))) for job in jobs]
        if not any("mem" in key for key in parameters):  # a cluster's default may be less than PyTorch takes to load
            parameters["mem_gb"] = _SLURM_MEMORY_GB
    try:
        limits = {f"{cluster}_max_num_timeout": max_requeues}
        executor = submitit.AutoExecutor(folder=logs, cluster=cluster, **limits)
        executor.update_parameters(name="harness", **parameters)
        with executor.batch():
            submitted = [executor.submit(job) for job in jobs]
    except (NameError, RuntimeError) as error:
        raise UserError(f"hydra/launcher: submitit cannot submit to {cluster}: {error}") from error
    log.info("Submitted %s. Their logs are in %s", ", ".join(job.job_id for job in submitted), logs)
    _collect(jobs, [job.result for job in submitted])
