"""What one reply, given to every task, would score. An accuracy means little unless it is above that."""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from harness.engine.tokenizer import ChatTokenizer
from harness.records import Response, Task
from harness.runs.scoring import accuracy, mean_reward, verdict_columns
from harness.tasks import TaskSource
from harness.tasks.reading.references import final_answer
from harness.training.replies import with_tokens

_MOST_ANSWERS_IN_A_REPLY = 200
_SHOWN_CHARACTERS = 80


def best_constant_reply(source: TaskSource, tasks: Sequence[Task], tokenizer: ChatTokenizer) -> dict[str, Any]:
    """The best `accuracy` and the `text` that gets it, and the best mean `reward` and its `reward_text`."""
    answers = [final_answer(task.answer) for task in tasks]
    counts = Counter(answer.casefold() for answer in answers)
    commonest = max(answers, key=lambda answer: counts[answer.casefold()])
    share = counts[commonest.casefold()] / len(tasks)
    candidates = [{"text": commonest[:_SHOWN_CHARACTERS], "accuracy": share, "reward": share}]
    if source.accepts_other_answers:
        everything = " ".join(list(dict.fromkeys(answers))[:_MOST_ANSWERS_IN_A_REPLY])
        candidates = [_scored(source, tasks, text, tokenizer) for text in dict.fromkeys((commonest, everything))]
    richest = max(candidates, key=itemgetter("reward"))
    return max(candidates, key=itemgetter("accuracy")) | {"reward": richest["reward"], "reward_text": richest["text"]}


def _scored(source: TaskSource, tasks: Sequence[Task], text: str, tokenizer: ChatTokenizer) -> dict[str, Any]:
    tokens = with_tokens(Response(tasks[0], text), tokenizer).tokens
    verdicts = source.verify([Response(task, text, tokens=tokens) for task in tasks])
    rows = list(map(verdict_columns, verdicts))
    return {"text": text[:_SHOWN_CHARACTERS], "accuracy": accuracy(rows), "reward": mean_reward(rows)}
