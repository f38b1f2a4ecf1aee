"""Runs a command under Hydra, so that its overrides, multiruns and flags all work as Hydra documents them."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.config import Config
from harness.errors import UserError
from harness.setup import Setup, explain, settings_of


@dataclass
class Command:
    """Hydra's task function. The pack launcher calls its two halves, to hand over all jobs at once."""

    execute: Callable[[Sequence[Setup]], Sequence[Any]]
    adjust: Callable[[dict[str, Any]], dict[str, Any]] = dict

    def prepare(self, composed: DictConfig) -> Setup:
        return Setup.of(self.adjust(settings_of(composed)))

    def __call__(self, composed: DictConfig) -> Any:
        try:
            return self.execute([self.prepare(composed)])[0]
        except (UserError, OmegaConfBaseException) as error:
            raise _Mistake(explain(error)) from error


class _Mistake(BaseException):
    """Carries a user's mistake past Hydra, which prints a line of its own for any Exception."""


def register_configs() -> None:
    store = ConfigStore.instance()
    store.store(name="schema", node=Config)
    store.store(group="hydra/launcher", name="pack", node={"_target_": "hydra_plugins.harness_pack.PackLauncher"})
    sweeper = {"_target_": "hydra_plugins.harness_pack.GridSweeper", "max_batch_size": None, "params": None}
    store.store(group="hydra/sweeper", name="grid", node=sweeper)
    # Hydra would name the group after the folder, `experiments`.
    for file in files("harness.experiments").iterdir():
        if file.name.endswith(".yaml"):
            node = OmegaConf.create(file.read_text(encoding="utf-8"))
            store.store(group="experiment", name=file.name, node=node, package="_global_")


def run_command(name: str, command: Command, arguments: Sequence[str]) -> None:
    register_configs()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, so that we can word the error
    given, sys.argv = sys.argv, [f"harness {name}", *arguments]
    try:
        hydra.main(config_path="pkg://harness.conf", config_name="config", version_base="1.3")(command)()
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain(error)) from error
    except _Mistake as mistake:
        raise UserError(str(mistake)) from mistake
    finally:
        sys.argv = given
