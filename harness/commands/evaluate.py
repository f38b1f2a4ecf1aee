"""`harness eval`: scores a model or an adapter on one split of a task."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast

from hydra.core.hydra_config import HydraConfig

from harness.errors import UserError, require
from harness.records import Split
from harness.setup import Setup
from harness.tracking.scoring import accuracy, summary
from harness.training.judging import check_ready

log = logging.getLogger(__name__)


def adapter_folder(path: str) -> Path:
    for folder in (Path(path), Path(path, "adapter")):
        if (folder / "adapter_config.json").is_file():
            return folder
    raise UserError(f"adapter must be a run folder or its adapter folder, and {path} is neither")


def with_adapter_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """An adapter brings the settings that it was trained and scored with, except those that the user overrides."""
    if settings["adapter"] is None:
        return settings
    folder = adapter_folder(settings["adapter"])
    peft = json.loads((folder / "adapter_config.json").read_bytes())
    if (
        any(peft.get(option) for option in ("use_rslora", "use_dora", "alpha_pattern", "rank_pattern"))
        or "r" not in peft
    ):
        raise UserError(f"adapter: {folder} is not a plain LoRA adapter")
    saved: dict[str, Any] = {"model": {"name": peft["base_model_name_or_path"]}}
    if (run := folder.resolve().parent / "run.json").is_file():
        trained = json.loads(run.read_bytes())["config"]
        saved = {section: trained[section] for section in ("model", "task", "sampling", "eval")}
        saved["model"] |= {"name": peft["base_model_name_or_path"], "device": "auto"}
        if "sandbox" in saved["task"]:  # that run's container is not this machine
            saved["task"]["sandbox"] = True
    saved["model"]["revision"] = peft.get("revision")

    overridden = {override.lstrip("+~").partition("=")[0] for override in HydraConfig.get().overrides.task}
    if "task" in overridden:  # its reply length and its size come with it
        saved = {"model": saved["model"]}
    if overridden & {"model", "model.name"}:
        del saved["model"]
    for section, _, rest in (key.partition(".") for key in overridden):
        name = rest.partition(".")[0]
        if section in saved and name in settings[section]:
            saved[section][name] = settings[section][name]
    return settings | saved | {"lora": {"rank": peft["r"], "alpha": peft["lora_alpha"]}}


def evaluate_all(setups: Sequence[Setup]) -> list[float]:
    for setup in setups:
        require(setup.config.eval.limit != 0, "eval.limit", "above 0, or null, for `harness eval`", 0)
        if not (setup.source.has_truth or setup.judge.stands_in_for_truth):
            raise UserError("task: it has no answers to score by. Name their column, or use judge=teacher")
        check_ready(setup)
    return [_evaluate(setup) for setup in setups]


def _evaluate(setup: Setup) -> float:
    from harness.engine.engine import Engine
    from harness.training.evaluation import Evaluator, Exam, check_fits

    config, split = setup.config, cast(Split | Literal["all"], setup.config.eval.split)
    tasks = (setup.source.all_tasks() if split == "all" else setup.source.tasks(split))[: config.eval.limit]
    require(bool(tasks), "eval.split", "a split that has tasks", split)
    engine, adapter = Engine(config), None
    check_fits(engine, tasks, config.sampling.max_new_tokens)
    if config.adapter is not None:
        adapter = engine.new_adapter(seed=0)
        adapter.load(adapter_folder(config.adapter))
    exam = Exam(setup, adapter, split, tasks, config.eval.samples, asks_judge=True)
    rows = Evaluator(engine).score([exam], "Scoring")[0].result()

    out = Path(config.out)
    out.mkdir(parents=True, exist_ok=True)
    path = out / f"eval-{len(list(out.glob('eval-*.jsonl'))) + 1}.jsonl"
    scored = {"model": config.model.name, "adapter": config.adapter}
    with path.open("x", encoding="utf-8") as file:
        file.writelines(json.dumps(scored | row) + "\n" for row in rows)

    print("\n".join([f"{config.adapter or config.model.name} on {len(tasks)} {split} tasks", *summary(rows)]))
    log.info("Replies are in %s", path)
    return accuracy(rows)
