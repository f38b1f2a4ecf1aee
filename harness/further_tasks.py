"""`eval.tasks`: turns the name of each further task into its whole config, as `task=NAME` would."""

from functools import cache
from typing import Any

import hydra
from hydra.errors import HydraException
from omegaconf import OmegaConf

from harness.errors import UserError, require


def with_task_configs(further: dict[str, Any], search_path: str) -> dict[str, Any]:
    """Needs Hydra to be running. An entry that names its `_target_` is whole already."""
    return {name: _whole(name, given or {}, search_path) for name, given in further.items()}


def _whole(name: str, given: Any, search_path: str) -> dict[str, Any]:
    require(isinstance(given, dict), f"eval.tasks.{name}", "a mapping of its task's keys", given)
    if "_target_" in given:
        return dict(given)
    own = {key: value for key, value in given.items() if key != "task"}
    try:
        merged: Any = OmegaConf.to_container(OmegaConf.merge(_config_of(given.get("task", name), search_path), own))
    except HydraException as error:
        raise UserError(
            f"eval.tasks.{name}: there is no task called {given.get('task', name)!r}. "
            f"For a file, write eval.tasks.{name}.task=file eval.tasks.{name}.path=..."
        ) from error
    for key in (key for key, value in merged.items() if value == "???"):
        raise UserError(f"eval.tasks.{name}.{key} is missing")
    return dict(merged)


@cache
def _config_of(task: str, search_path: str) -> dict[str, Any]:
    """With the length of reply that the task's file sets."""
    composed: Any = OmegaConf.to_container(hydra.compose(f"task/{task}"))
    sampling = composed.get("sampling", {})
    return dict(composed["task"]) | {key: sampling[key] for key in sampling if key == "max_new_tokens"}
