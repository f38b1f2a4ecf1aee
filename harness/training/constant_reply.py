"""What one reply, given to every task, would score. An accuracy means little unless it is above that."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from harness.records import Grade, Response, Task
from harness.tasks import TaskSource
from harness.tasks.reading.references import final_answer

_MOST_ANSWERS_IN_A_REPLY = 200
_SHOWN_CHARACTERS = 80


def best_constant_reply(source: TaskSource, tasks: Sequence[Task]) -> dict[str, Any]:
    """Its `text` and `accuracy`."""
    answers = [final_answer(task.answer) for task in tasks]
    counts = Counter(answer.casefold() for answer in answers)
    commonest = max(answers, key=lambda answer: counts[answer.casefold()])
    scores = {commonest: counts[commonest.casefold()]}
    if source.runs_user_code:  # which may accept what the built-in reader does not
        everything = " ".join(list(dict.fromkeys(answers))[:_MOST_ANSWERS_IN_A_REPLY])
        scores = {text: _score(source, tasks, text) for text in (commonest, everything)}
    best = max(scores, key=scores.__getitem__)
    return {"text": best[:_SHOWN_CHARACTERS], "accuracy": scores[best] / len(tasks)}


def _score(source: TaskSource, tasks: Sequence[Task], text: str) -> int:
    return sum(verdict.grade is Grade.CORRECT for verdict in source.verify([Response(task, text) for task in tasks]))
