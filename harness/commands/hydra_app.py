"""Runs a command under Hydra, so that its overrides, multiruns and flags all work as Hydra documents them."""

import os
import shlex
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.commands.overrides import for_hydra
from harness.config import Config, ServeConfig
from harness.errors import RunsFailed, UserError
from harness.setup import Setup, explain, settings_of
from harness.user_calls import Exited, exit_as_error

_SUBMITIT = {"_target_": "hydra_plugins.harness_pack.SubmititPackLauncher", "runs_per_pack": 8}
_DISTRIBUTED_LAUNCHERS = {
    "pack_ray": {
        "_target_": "hydra_plugins.harness_pack.RayPackLauncher",
        "address": None,
        "runs_per_pack": 8,
        "gpus_per_pack": None,
        "cpus_per_pack": None,
        "retries": 3,
    },
    "pack_slurm": {
        **_SUBMITIT,
        "cluster": "slurm",
        "max_requeues": 20,
        "parameters": {"timeout_min": 720, "gpus_per_node": 1, "cpus_per_task": 8, "slurm_partition": None},
    },
    "pack_submitit_local": {**_SUBMITIT, "cluster": "local", "max_requeues": 20, "parameters": {"timeout_min": 720}},
}


@dataclass
class Command:
    """Hydra's task function. The pack launcher calls its two halves, to hand over all jobs at once."""

    execute: Callable[..., Sequence[Any]]
    """Takes the setups. That of `harness run` or `compare` also takes a `dispatch`, which sends packs elsewhere."""
    adjust: Callable[[dict[str, Any]], dict[str, Any]] = dict
    name: str = ""
    arguments: Sequence[str] = ()
    import_paths: Sequence[str] = ()
    typed: str = ""

    def prepare(self, composed: DictConfig) -> Setup:
        sys.path += [path for path in self.import_paths if path not in sys.path]
        with exit_as_error():
            setup = Setup.of(self.adjust(settings_of(composed)))
        return replace(setup, swept=self._swept(), import_paths=tuple(self.import_paths), command=self.typed)

    def run(self, setups: Sequence[Setup], *dispatch: Any) -> Sequence[Any]:
        with exit_as_error():
            return self.execute(setups, *dispatch)

    def _swept(self) -> tuple[str, ...] | None:
        hydra_config = HydraConfig.get()
        launcher = hydra_config.launcher
        sweeper = hydra_config.sweeper
        ours = all(part._target_.startswith("hydra_plugins.harness_pack.") for part in (launcher, sweeper))
        if hydra_config.mode != RunMode.MULTIRUN or (ours and sweeper.max_batch_size is None):
            return None
        given = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        given += [item for item in self.arguments if "=" in item and not item.startswith("-")]
        parser = OverridesParser.create()
        keys = {each.key_or_group for each in parser.parse_overrides(given) if each.is_sweep_override()}
        own = {each.key_or_group: each for each in parser.parse_overrides(list(hydra_config.overrides.task))}
        return tuple(f"{key}={own[key].get_value_string()}" for key in sorted(keys & set(own) - {"arm", "seed"}))

    def __call__(self, composed: DictConfig) -> Any:
        try:
            return self.run([self.prepare(composed)])[0]
        except (UserError, OmegaConfBaseException) as error:
            raise _Mistake(UserError(explain(error))) from error
        except RunsFailed as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise  # Hydra lets the other jobs finish first
            raise _Mistake(error) from error


class _Mistake(BaseException):
    """Carries a user's mistake past Hydra, which prints a line of its own for any Exception."""


@cache
def register_configs() -> None:
    store = ConfigStore.instance()
    store.store(name="schema", node=Config)
    store.store(name="serve_schema", node=ServeConfig)
    store.store(group="hydra/launcher", name="pack", node={"_target_": "hydra_plugins.harness_pack.PackLauncher"})
    for name, launcher in _DISTRIBUTED_LAUNCHERS.items():
        store.store(group="hydra/launcher", name=name, node=launcher)
    sweeper = {"_target_": "hydra_plugins.harness_pack.GridSweeper", "max_batch_size": None, "params": None}
    store.store(group="hydra/sweeper", name="grid", node=sweeper)
    # Hydra would name the group after the folder, `experiments`.
    for file in files("harness.experiments").iterdir():
        if file.name.endswith(".yaml"):
            node = OmegaConf.create(file.read_text(encoding="utf-8"))
            store.store(group="experiment", name=file.name, node=node, package="_global_")


def run_command(name: str, command: Command, arguments: Sequence[str], config_name: str = "config") -> None:
    register_configs()
    typed = shlex.join(["harness", name, *arguments])
    only_shows = any(argument.partition("=")[0] in ("--cfg", "-c", "--info", "-i") for argument in arguments)
    arguments = for_hydra(["-m", *arguments] if config_name == "compare" and not only_shows else arguments)
    # A user's own classes may lie in the working folder, or beside their configs.
    folders = [".", *(after for before, after in pairwise(arguments) if before in ("--config-dir", "-cd"))]
    folders += [item.partition("=")[2] for item in arguments if item.startswith("--config-dir=")]
    paths = [str(Path(folder).resolve()) for folder in folders]
    command = replace(command, name=name, arguments=arguments, import_paths=paths, typed=typed)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, so that we can word the error
    # Since Python 3.14, argparse refuses one of Hydra 1.3's help texts, which is not a string.
    unchecked_help = patch.object(ArgumentParser, "_check_help", lambda *_: None, create=True)
    try:
        with unchecked_help, patch.object(sys, "argv", [f"harness {name}", *arguments]):
            hydra.main(config_path="pkg://harness.conf", config_name=config_name, version_base="1.3")(command)()
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain(error)) from error
    except Exited as error:
        raise RunsFailed(f"your code ended the command: {error}") from error
    except _Mistake as mistake:
        raise mistake.args[0] from mistake.__cause__
