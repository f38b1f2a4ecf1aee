"""Turns a composed Hydra config into checked, typed objects. Loads no model."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, get_args

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.building import build, build_source, typed, without_unset
from harness.config import ArmConfig, Config, FurtherTask, TaskOptions
from harness.errors import UserError, require
from harness.further_tasks import with_task_configs
from harness.judges import Judge, Verifier
from harness.objectives import Objective
from harness.records import Grade, Split, Task
from harness.tasks import TaskSource
from harness.tasks.splits import prompt_key
from harness.wording import counted

_SCHEMA = OmegaConf.structured(Config)


def settings_of(composed: DictConfig) -> dict[str, Any]:
    # Resolved in place: a copy would lose the cache that gives all of a sweep's jobs one `${now:...}`.
    values = {str(key): composed[key] for key in composed if key != "hydra"}
    settings: dict[str, Any] = {
        key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        for key, value in values.items()
    }
    if further := settings["eval"]["tasks"]:
        settings["eval"]["tasks"] = with_task_configs(further, repr(HydraConfig.get().runtime.config_sources))
    return settings


@dataclass(frozen=True, kw_only=True)
class Setup:
    config: Config
    source: TaskSource
    judge: Judge
    objectives: Mapping[str, Objective]
    swept: tuple[str, ...] | None = None
    """Its own values of the swept keys, where a launcher or sweeper does not hand over the whole sweep at once."""
    import_paths: tuple[str, ...] = ()
    """Where the user's own code was looked for: the working folder, then each config folder."""
    command: str = ""
    """As it was typed."""
    options: TaskOptions = field(default_factory=TaskOptions)
    further: Mapping[str, "Further"] = field(default_factory=dict)
    too_long: Mapping[str, int] = field(default_factory=dict)
    """The tasks that are left out, with their prompts' tokens. Known only once the tokenizer has loaded."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Setup":
        # Merged anew, since Hydra's `+key=value` slips past the schema.
        config = OmegaConf.to_object(OmegaConf.merge(_SCHEMA, settings))
        assert isinstance(config, Config)
        config.task = without_unset(config.task)
        source, options = build_source("task", config.task, config)
        if config.serve and options != TaskOptions():
            raise UserError("task: a server's prompts come from its users, so it takes no template, limit or reward")
        judge = build("judge", config.judge, Judge)
        judge.attach(source, config.sampling.k)
        objectives = _objectives(config, config.arm.weights)
        _route_loose_anchors(config.arm, objectives)
        further = {name: Further.of(name, config, source) for name in config.eval.tasks}
        return cls(config=config, source=source, judge=judge, objectives=objectives, options=options, further=further)

    @property
    def can_be_scored(self) -> bool:
        return self.source.has_truth or self.judge.stands_in_for_truth

    def tasks(self, split: Split) -> Sequence[Task]:
        """Those that are in use: distinct, and short enough."""
        tasks = self.source.distinct_tasks(split)
        return [task for task in tasks if task.id not in self.too_long] if self.too_long else tasks

    def scored_tasks(self, split: Split) -> Sequence[Task]:
        limits = self.config.eval
        own_limit = limits.validation_limit if split == "validation" else limits.heldout_limit
        return self.tasks(split)[: limits.limit][:own_limit]

    def all_notes(self) -> list[str]:
        """What was left out of the data, or decided about it."""
        further = (f"eval.tasks.{name}: {note}" for name, each in self.further.items() for note in each.notes())
        return [*self.source.loading_notes(), *self.notes, *further]

    def with_every_objective(self) -> "Setup":
        """Not only the arm's, since a served spec names its own."""
        return replace(self, objectives=_objectives(self.config, self.config.losses))


@dataclass(frozen=True, kw_only=True)
class Further:
    """A task that a run only scores."""

    setup: Setup
    """As for `harness eval` on it."""
    settings: FurtherTask
    trained_on: TaskSource

    @classmethod
    def of(cls, name: str, config: Config, trained_on: TaskSource) -> "Further":
        key = f"eval.tasks.{name}"
        node = dict(config.eval.tasks[name])
        settings = typed(key, FurtherTask, {each: node.pop(each) for each in vars(FurtherTask()) if each in node})
        source, options = build_source(key, node, config)
        sampling = replace(config.sampling, max_new_tokens=settings.max_new_tokens)
        own = replace(config, task=node, sampling=sampling, eval=replace(config.eval, tasks={}))
        setup = Setup(config=own, source=source, judge=Verifier(), objectives={}, options=options)
        return cls(setup=setup, settings=settings, trained_on=trained_on)

    @cached_property
    def _candidates(self) -> list[Task]:
        split = self.settings.split
        if split == "auto":
            split = "heldout" if self.setup.source.has_own_heldout else "all"
        return [task for each in get_args(Split) if split in (each, "all") for task in self.setup.tasks(each)]

    @cached_property
    def unseen(self) -> list[Task]:
        """Without the prompts of the run's own training split."""
        trained = {prompt_key(task.asked) for task in self.trained_on.tasks("train")}
        return [task for task in self._candidates if prompt_key(task.asked) not in trained]

    @property
    def tasks(self) -> Sequence[Task]:
        """None in a search, or where evaluation is off."""
        limits = self.setup.config.eval
        if 0 in (limits.limit, limits.heldout_limit):
            return []
        return self.unseen[: self.settings.limit or limits.limit]

    def notes(self) -> list[str]:
        seen = len(self._candidates) - len(self.unseen)
        return [*self.setup.all_notes(), *([f"left out {counted(seen, 'task')} of the training split"] if seen else [])]


def _objectives(config: Config, names: Iterable[str]) -> dict[str, Objective]:
    objectives = {name: build(f"losses.{name}", config.losses[name], Objective) for name in names}
    for name, kind in ((name, type(objective)) for name, objective in objectives.items()):
        has_loss = kind.loss is not Objective.loss or kind.term_loss is not Objective.term_loss
        require(has_loss, f"losses.{name}._target_", "a class that defines `loss` or `term_loss`", kind.__name__)
    return objectives


def _route_loose_anchors(arm: ArmConfig, objectives: Mapping[str, Objective]) -> None:
    """An anchor that has a weight and no route rides on every grade, so that any arm can be given one."""
    for name, objective in objectives.items():
        if objective.is_anchor and arm.weights[name] and not any(name in names for names in arm.routes.values()):
            for grade in Grade:
                arm.routes.setdefault(grade.value, []).append(name)


def explain(error: BaseException) -> str:
    """Hydra's and OmegaConf's errors, as one line that names the key."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if unknown := re.match(r"Could not override '(.*?)'", lines[0]):
        return f"{unknown[1]} is not a config key{_suggestion(unknown[1])}"
    if options := getattr(error, "options", None):
        group, _, name = str(getattr(error, "missing_cfg_file", "")).rpartition("/")
        return f"{group} must be one of {', '.join(options)}, not {name!r}"
    if isinstance(error, UserError):
        return str(error)
    cause = error if isinstance(error, OmegaConfBaseException) else error.__cause__
    if isinstance(cause, OmegaConfBaseException) and cause.full_key:
        return f"{cause.full_key}: {str(cause).splitlines()[0]}"
    return " ".join(lines).partition(" Config search path:")[0]


def _suggestion(key: str) -> str:
    defaults = dataclasses.asdict(Config(losses={}))
    known = [*defaults, "experiment"]
    known += [f"{section}.{name}" for section, value in defaults.items() if isinstance(value, dict) for name in value]
    known += [f"task.{name}" for name in vars(TaskOptions())]
    close = get_close_matches(key, known, n=1, cutoff=0.85)
    generator = f"; a gym generator's is task.options.{key[5:]}" if key.startswith("task.") else ""
    return f"; did you mean {close[0]}?" if close else f" (to add a new one, write +{key}=...{generator})"
