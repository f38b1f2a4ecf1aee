"""Checksums of what a run is made of: its data, a local model's files, and the user's own code."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from harness.adapter_files import adapter_folder, weights_file
from harness.cache import atomic_write, cache_folder, file_version, hub_revision
from harness.config import Config
from harness.records import Split
from harness.runs.identity import GRADER, is_built_in
from harness.runs.user_code import function_behind, source_behind
from harness.setup import Setup
from harness.tasks import TaskSource

_MODEL_FILES = (
    *("config.json", "generation_config.json", "*.safetensors", "pytorch_model*.bin", "*.index.json", "*.model"),
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt", "chat_template*"),
)


def _checksum(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def describe_runs(setups: Sequence[Setup]) -> list[dict[str, Any]]:
    """Each run as `harness.runs.identity` compares it. Loads no model, and reads what runs share once."""
    by_data = {_data_key(setup): setup for setup in setups}
    checksums = {key: data_checksum(setup.source) for key, setup in by_data.items()}
    contents = {key: _data_contents(setup) for key, setup in by_data.items()}
    return [
        {
            "config": dataclasses.asdict(setup.config),
            "data_checksum": checksums[_data_key(setup)],
            "contents": contents[_data_key(setup)] | _weights(setup.config) | dict(_own_code(setup)),
            "model": {"revision": hub_revision(setup.config.model.name, setup.config.model.revision)},
            "grader": GRADER,
            "import_paths": setup.import_paths,
            "command": setup.command,
        }
        for setup in setups
    ]


def _data_key(setup: Setup) -> str:
    return repr((setup.config.task, setup.config.eval.tasks))


def _data_contents(setup: Setup) -> dict[str, str]:
    return _data_parts(setup.source.unadapted) | _functions(setup) | dict(_further(setup))


def data_checksum(source: TaskSource) -> str:
    """Before any template, which is a setting."""
    tasks = source.unadapted.tasks
    splits = {split: [(task.id, task.conversation, task.answer) for task in tasks(split)] for split in get_args(Split)}
    return _checksum(splits)


def _data_parts(source: TaskSource) -> dict[str, str]:
    tasks = source.all_tasks()
    return {
        "solutions": _checksum([task.solution for task in tasks]),
        "domains": _checksum([task.domain for task in tasks]),
        "tests": _checksum(source.tests_checksum()),
    }


def _weights(config: Config) -> dict[str, str]:
    """A local model, and the adapter that a run starts from."""
    found = {}
    folder = Path(config.model.name)
    if folder.is_dir():
        files = sorted({file for pattern in _MODEL_FILES for file in folder.glob(pattern) if file.is_file()})
        found["model.name"] = _checksum([(file.name, file_checksum(file)) for file in files])
    if config.adapter is not None and config.serve is None:
        found["adapter"] = file_checksum(weights_file(adapter_folder(config.adapter)))
    return found


def file_checksum(path: Path) -> str:
    """Remembered until the file changes, since weights take long to read."""
    remembered = cache_folder("checksums") / _checksum(file_version(path))
    if not remembered.exists():
        with path.open("rb") as file, atomic_write(remembered) as note:
            note.write(hashlib.file_digest(file, "sha256").hexdigest().encode())
    return remembered.read_text()


def _own_code(setup: Setup) -> Iterator[tuple[str, str]]:
    """The user's classes and functions that the run uses, and the files that those classes' settings name."""
    config = setup.config
    parts: dict[str, tuple[object, Any]] = {
        "task": (setup.source.unadapted, config.task),
        "judge": (setup.judge, config.judge),
    }
    for name, weight in config.arm.weights.items():
        if weight:
            parts[f"losses.{name}"] = setup.objectives[name], config.losses[name]
    for key, (part, settings) in parts.items():
        if not is_built_in(settings["_target_"]):
            yield key, _checksum(source_behind(type(part)))
            for name, value in settings.items():
                if isinstance(value, str) and len(value.encode()) < 255 and Path(value).expanduser().is_file():
                    yield f"{key}.{name}", file_checksum(Path(value).expanduser())


def _functions(setup: Setup) -> dict[str, str]:
    """By setting, its functions' code and the columns that it reads."""
    parts = {name: [checksum] for name, checksum in setup.source.column_checksums().items()}
    if "prompt_template" in parts:
        parts["prompt_template"].append(str(setup.options.prompt_template))
    for name, functions in setup.source.own_functions().items():
        parts.setdefault(name, []).extend(text for function in functions for text in function_behind(*function))
    return {f"task.{name}": _checksum(own) for name, own in parts.items()}


def _further(setup: Setup) -> Iterator[tuple[str, str]]:
    for name, further in setup.further.items():
        source = further.setup.source
        own_class = [] if is_built_in(further.setup.config.task["_target_"]) else source_behind(type(source.unadapted))
        functions = _functions(further.setup)
        yield f"eval.tasks.{name}", _checksum([data_checksum(source), source.tests_checksum(), own_class, functions])
