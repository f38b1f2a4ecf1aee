"""A Hydra launcher that hands a whole multirun to the harness at once, so that its runs can share a model."""

from collections.abc import Sequence
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, cast

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf


class PackLauncher(Launcher):
    def __init__(self) -> None:
        super().__init__()

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self._loader = hydra_context.config_loader
        self._command = task_function
        self._config = config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        composed: dict[tuple[str, ...], DictConfig] = {}
        setups = []
        for overrides in job_overrides:
            # Composing is slow, so jobs that differ only in a plain seed share one composition.
            seeds = [item for item in overrides if item.startswith("seed=") and item[5:].isdecimal()]
            others = tuple(item for item in overrides if item not in seeds)
            if others not in composed:
                composed[others] = self._loader.load_sweep_config(self._config, list(others))
            config = composed[others]
            if seeds:
                config.seed = int(seeds[-1][5:])
            HydraConfig.instance().cfg = cast(Any, config)  # what `${hydra:...}` reads; set_config would copy it
            setups.append(self._command.prepare(config))
        results = self._execute(setups)
        return [
            JobReturn(overrides=list(overrides), status=JobStatus.COMPLETED, _return_value=result)
            for overrides, result in zip(job_overrides, results, strict=True)
        ]

    def _execute(self, setups: Sequence[Any]) -> Sequence[Any]:
        return list(self._command.run(setups))


class _DistributedLauncher(PackLauncher):
    """Only `harness run` and `compare` have packs to send. Other commands run here."""

    engine: str

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = options

    def _execute(self, setups: Sequence[Any]) -> Sequence[Any]:
        if self._command.name not in ("run", "compare"):
            return super()._execute(setups)
        from harness.sweep import dispatch

        return list(self._command.run(setups, partial(getattr(dispatch, self.engine), **self._options)))


class RayPackLauncher(_DistributedLauncher):
    engine = "on_ray"


class SubmititPackLauncher(_DistributedLauncher):
    engine = "on_submitit"


class GridSweeper(BasicSweeper):
    """Hydra's grid, less its trial composition of each job: the launcher composes all before it starts any."""

    def sweep(self, arguments: list[str]) -> Any:
        if not isinstance(self.launcher, PackLauncher):
            return super().sweep(arguments)
        assert self.config is not None
        _ = self.config.out  # resolved now, so that every job inherits one value of `${now:...}`
        # Hydra would save the config before anything has checked it, and over an earlier sweep's. That is all that
        # the sweeper wants it for, since the launcher holds it too.
        with TemporaryDirectory() as scratch:
            self.config = OmegaConf.create({"hydra": {"sweep": {"dir": scratch}}})
            return super().sweep(arguments)

    def validate_batch_is_legal(self, batch: Sequence[Sequence[str]]) -> None:
        if not isinstance(self.launcher, PackLauncher):
            super().validate_batch_is_legal(batch)
