"""Decides which runs are seeds of one method, and labels the methods. Plain Python, so that planning can use it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# These change where and how fast a run goes, not what it learns or how it is scored.
_INCIDENTAL = {
    *("seed", "out", "adapter", "samples", "wandb", "engine", "serve", "model.device", "arm.declared_drops"),
    *("train.judge_patience", "train.gradient_shares_every", "train.checkpoint_every", "eval.samples"),
    *("task.sandbox", "task.workers", "judge.api_key_env", "judge.concurrency", "judge.retries", "judge.cache"),
    *("judge.timeout_seconds", "arm.own_settings"),
}
# What a run folder means when it does not name these.
_UNNAMED = {
    "arm.stop_on_collapse": "false",
    "train.collapse_window": "24",
    "train.collapse_share": "0.75",
    "eval.heldout_limit": "null",
    "task.train_domains": "null",
    "task.exclude_seed": "null",
}


def method_settings(config: Mapping[str, Any]) -> dict[str, str]:
    """By dotted key: all that decides what a run learns and how it is scored, but for its seed."""
    return _UNNAMED | dict(_settings(config))


def _settings(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in node.items():
        key = prefix + name
        if key in _INCIDENTAL:
            continue
        if isinstance(value, Mapping):
            yield from _settings(value, f"{key}.")
        elif name == "_target_":
            yield prefix.removesuffix("."), value
        else:
            yield key, value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _varying(settings: Sequence[Mapping[str, str]]) -> set[str]:
    return {key for key in set().union(*settings) if len({each.get(key) for each in settings}) > 1}


def _owned(config: Mapping[str, Any], key: str) -> bool:
    """An arm brings its own weights, routes and judge, and whatever else it declares."""
    return any(f"{key}.".startswith(f"{own}.") for own in ("arm", "judge", *config["arm"].get("own_settings", ())))


def labels(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each run's arm, then the settings that set it apart. Runs share a label only if they differ by seed alone."""
    settings = [method_settings(config) for config in configs]
    by_arm: dict[str, list[dict[str, str]]] = defaultdict(list)
    for each in settings:
        by_arm[each["arm.name"]].append(each)
    arms = {each["arm.name"]: config for each, config in zip(settings, configs, strict=True)}
    across = {
        key
        for key in _varying(settings)
        if len({each.get(key) for each in settings if not _owned(arms[each["arm.name"]], key)}) > 1
    }
    # What an arm owns counts only where it varies within that arm.
    shown = {
        arm: sorted({key for key in across if not _owned(arms[arm], key)} | _varying(runs))
        for arm, runs in by_arm.items()
    }
    return [" ".join([each["arm.name"], *_written(each, shown[each["arm.name"]])]) for each in settings]


def own_settings(configs: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """For each run, the values of `arm.own_settings` that are not the same in all of the runs."""
    settings = [method_settings(config) for config in configs]
    varying = sorted(key for key in _varying(settings) if key.partition(".")[0] not in ("arm", "judge"))
    return [
        _written(each, [key for key in varying if _owned(config, key)])
        for each, config in zip(settings, configs, strict=True)
    ]


def _written(settings: Mapping[str, str], keys: Sequence[str]) -> list[str]:
    return [f"{key}={_short(settings[key])}" for key in keys if key in settings]


def _short(value: str) -> str:
    return value.rpartition(".")[2] if value.startswith("harness.") else value
