"""Builds the classes that a config names in `_target_`, with their arguments checked."""

import dataclasses
import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.config import Config, TaskOptions
from harness.errors import UserError, require
from harness.tasks import TaskSource
from harness.tasks.adapted import AdaptedTasks

_UNSET = vars(TaskOptions())


def _target(key: str, node: Any, kind: Any) -> Any:
    require(isinstance(node, dict) and "_target_" in node, key, "a mapping with a _target_", node)
    try:
        target = resolve_name(node["_target_"])
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise UserError(f"{key}._target_: cannot import {node['_target_']}: {error}") from error
    fits = isinstance(target, type) and issubclass(target, kind)
    require(fits, f"{key}._target_", f"a subclass of {kind.__name__}", node["_target_"])
    return target


def build(key: str, node: Any, kind: Any) -> Any:
    """An instance of the class that `node` names in `_target_`. A dataclass gets its arguments type-checked."""
    target = _target(key, node, kind)
    arguments = {name: value for name, value in node.items() if name != "_target_"}
    return typed(key, target, arguments) if dataclasses.is_dataclass(target) else target(**arguments)


def typed(key: str, target: Any, arguments: Mapping[str, Any]) -> Any:
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(target), arguments))
    except OmegaConfBaseException as error:
        raise UserError(f"{key}.{error.full_key}: {str(error).splitlines()[0]}") from error
    except UserError as error:
        names_a_field = str(error).partition(" ")[0] in {each.name for each in dataclasses.fields(target)}
        if names_a_field:  # one class may stand under several keys, and cannot know which
            raise UserError(f"{key}.{error}") from error
        raise


def without_unset(node: Any) -> Any:
    """So that a run's identity holds only those of the shared keys that it uses."""
    if not isinstance(node, dict):
        return node
    return {key: value for key, value in node.items() if key not in _UNSET or value not in (_UNSET[key], [])}


def build_source(key: str, node: Any, config: Config) -> tuple[TaskSource, TaskOptions]:
    """A shared key that the class itself declares is the class's. `correct_at` is for both."""
    declared = inspect.signature(_target(key, node, TaskSource)).parameters
    shared = {name: node[name] for name in _UNSET if name in node and (name not in declared or name == "correct_at")}
    options = typed(key, TaskOptions, shared) if shared else TaskOptions()
    source = build(key, {name: node[name] for name in node if name in declared or name not in _UNSET}, TaskSource)
    if options.rewards or options.system_prompt is not None or options.prompt_template is not None:
        source = AdaptedTasks(source, options, config.train.steps)
    return source, options
