"""The settings that `adapter=` brings along, for `harness eval`, `run`, `plan` and `serve`."""

import glob
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from harness.adapter_files import adapter_folder, peft_config
from harness.config import TaskOptions
from harness.errors import require
from harness.runs.folder import RunFolder
from harness.runs.identity import built_in_class, class_defaults


def with_adapters_model(settings: dict[str, Any]) -> dict[str, Any]:
    """To train or serve it, an adapter brings its model, and nothing of the task that it was trained on."""
    own = with_adapter_settings(settings)
    return settings | {"model": own["model"], "lora": own["lora"]}


def with_adapter_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """An adapter brings the settings that it was trained and scored with, except those that the user overrides."""
    if settings["adapter"] is None:
        return settings
    folder = adapter_folder(settings["adapter"])
    peft = peft_config(folder)
    saved: dict[str, Any] = {"model": {"name": peft["base_model_name_or_path"]}}
    if (run := folder.resolve().parent / "run.json").is_file():
        about = RunFolder(run.parent).description
        trained = about["config"]
        _find_own_files(trained["task"], about.get("import_paths", ()))
        saved = {section: trained[section] for section in ("model", "task", "sampling", "eval")}
        saved["model"] |= {"name": peft["base_model_name_or_path"], "device": "auto"}
        saved["eval"] |= {"samples": 1, "tasks": {}}  # what the run scored besides
        if "sandbox" in saved["task"]:  # that run's container is not this machine
            saved["task"]["sandbox"] = True
    saved["model"]["revision"] = peft.get("revision")

    overridden = [override.lstrip("+~").partition("=")[0] for override in HydraConfig.get().overrides.task]
    if "task" in overridden and _is_another_task(settings["task"], saved.get("task", {}), overridden):
        saved = {"model": saved["model"]}  # another task's reply length and size come with it
    if {"model", "model.name"} & set(overridden):
        del saved["model"]
    if "task.rewards" in overridden:
        saved.get("task", {}).pop("reward_weights", None)
    merged = OmegaConf.create(saved)
    given = OmegaConf.create(settings)
    for key in overridden:
        if "." in key and key.partition(".")[0] in saved:
            OmegaConf.update(merged, key, OmegaConf.select(given, key), merge=False)
    inherited: Any = OmegaConf.to_container(merged)
    lora = {"rank": peft["r"], "alpha": peft["lora_alpha"]}
    for name, value in lora.items():
        if f"lora.{name}" in overridden:
            require(settings["lora"][name] == value, f"lora.{name}", f"the adapter's {value}", settings["lora"][name])
    return {**settings, **inherited, "lora": lora}


def _is_another_task(named: dict[str, Any], trained: dict[str, Any], overridden: Sequence[str]) -> bool:
    """Of another class, or a preset: one whose file sets values of its own, which the run's must not replace."""
    if named["_target_"] != trained.get("_target_"):
        return True
    defaults = class_defaults(built_in_class(named["_target_"]))
    typed = {key.split(".")[1] for key in overridden if key.startswith("task.")}
    return any(named[key] not in (defaults[key], "???") for key in named.keys() & defaults.keys() - typed)


def _find_own_files(task: dict[str, Any], folders: Sequence[str]) -> None:
    """The run's classes, data and verifier, from any working folder. `folders` starts with the run's own."""
    sys.path += [folder for folder in folders if folder not in sys.path]
    if not folders or Path(folders[0]) == Path.cwd():
        return

    def located(name: Any, *, is_function: bool = False) -> Any:
        file = str(name).rpartition(":")[0] if is_function else str(name)
        is_there = file and (Path(folders[0], file).exists() or glob.glob(str(Path(folders[0], file))))  # noqa: PTH207
        return str(Path(folders[0], name)) if name and is_there else name

    for key in task.keys() & {"path", "validation_path", "heldout_path"}:
        task[key] = located(task[key])
    if "verifier" in task:
        task["verifier"] = located(task["verifier"], is_function=True)
    if task.get("rewards"):
        functions = TaskOptions(rewards=task["rewards"]).reward_functions
        task["rewards"] = [located(each, is_function=True) for each in functions]


def with_open_task_keys(arguments: Sequence[str]) -> list[str]:
    """An adapter's own task has keys that Hydra, which composes the default task, would refuse."""
    if not any(argument.startswith("adapter=") for argument in arguments):
        return list(arguments)
    return [f"++{argument}" if argument.startswith("task.") else argument for argument in arguments]
