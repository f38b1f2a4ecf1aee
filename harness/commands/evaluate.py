"""`harness eval`: scores a model or an adapter on one split of a task."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, cast, get_args

from harness.adapter_files import adapter_folder
from harness.errors import UserError, require
from harness.records import Split, Task
from harness.runs.folder import check_writable
from harness.runs.lineage import trained_prompts
from harness.runs.scoring import leading_score, summary
from harness.setup import Setup
from harness.tasks.splits import prompt_key
from harness.training.judging import check_ready

log = logging.getLogger(__name__)


def _unseen(tasks: Sequence[Task], adapter: str) -> list[Task]:
    """Whatever the splits are now, without the prompts that the adapter's run trained on."""
    trained = trained_prompts(adapter)
    unseen = [task for task in tasks if prompt_key(task.asked) not in trained]
    if not unseen and tasks:
        raise UserError(f"adapter: {adapter} was trained on all of these tasks. To score them, use eval.split=all")
    if len(unseen) < len(tasks):
        print(f"Left out: {len(tasks) - len(unseen)} of {len(tasks)} tasks, on which the adapter was trained.")
    return unseen


def evaluate_all(setups: Sequence[Setup]) -> list[float]:
    for setup in setups:
        require(setup.config.eval.limit != 0, "eval.limit", "above 0, or null, for `harness eval`", 0)
        if setup.further:
            raise UserError("eval.tasks is for `harness run`. Here, name each task in turn with task=")
        if not setup.can_be_scored:
            raise UserError("task: it has no answers to score by. Name their column, or use judge=teacher")
        check_ready(setup)
        check_writable(Path(setup.config.out, "eval"))
    return [_evaluate(setup) for setup in setups]


def _evaluate(setup: Setup) -> float:
    from harness.engine.engine import Engine
    from harness.training.evaluation import Evaluation, Evaluator
    from harness.training.fitting import Fitter

    config = setup.config
    split = cast(Split | Literal["all"], setup.config.eval.split)
    splits = get_args(Split) if split == "all" else [split]
    tasks = [task for each in splits for task in setup.source.distinct_tasks(each)]
    if config.adapter is not None and split in ("heldout", "validation"):
        tasks = _unseen(tasks, config.adapter)
    require(bool(tasks), "eval.split", "a split that has tasks", split)
    engine = Engine(config.model, config.lora, config.engine)
    setup = Fitter(engine.tokenizer, engine.context_tokens).fit(setup)
    for note in setup.all_notes():
        print(f"Note: {note}")
    tasks = [task for task in tasks if task.id not in setup.too_long][: config.eval.limit]
    require(bool(tasks), "eval.split", "a split with tasks that are short enough", split)
    adapter = None if config.adapter is None else engine.load_adapter(adapter_folder(config.adapter))
    evaluation = Evaluation(setup, adapter, split, tasks, config.eval.samples, asks_judge=True)
    rows = Evaluator(engine).score([evaluation], "Scoring")[0].result()

    print("\n".join([f"{config.adapter or config.model.name} on {len(tasks)} {split} tasks", *summary(rows)]))
    scored = {"model": config.model.name, "adapter": config.adapter}
    try:
        path = _write_next(Path(config.out), "".join(json.dumps(scored | row) + "\n" for row in rows))
    except OSError as error:
        raise UserError(f"out: cannot write the replies in {config.out}: {error.strerror}") from error
    log.info("Replies are in %s", path)
    return leading_score(rows)


def _write_next(out: Path, text: str) -> Path:
    """To eval-N.jsonl, with an N above all that are there, even if another process is doing the same."""
    out.mkdir(parents=True, exist_ok=True)
    numbers = (file.stem.removeprefix("eval-") for file in out.glob("eval-*.jsonl"))
    number = max((int(each) for each in numbers if each.isdecimal()), default=0)
    while True:
        number += 1
        path = out / f"eval-{number}.jsonl"
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
            file.write(text)
            return path
