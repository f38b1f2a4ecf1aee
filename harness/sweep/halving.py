"""Which candidates of a search go on. It is successive halving, with two changes for what short runs get wrong.

Early scores are mostly noise, so neighbouring learning rates are judged together and go on together. And a high rate
peaks early, so the winner is picked by where its curve is heading.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from harness.runs.contest import Trial
from harness.sweep.entrants import are_numbers

_RUNGS = [0.25, 0.5]
_CUT = 3
_GAIN_TO_COME = 0.5
"""Over a run's second half, as a share of the gain between the rungs."""


def rungs(candidates: int, *, halves: bool) -> list[float]:
    """As shares of a run."""
    if candidates == 1:
        return []
    return _RUNGS if halves else [1.0]


def field_sizes(candidates: int, rung_count: int) -> list[int]:
    """How many are sent to each rung."""
    return [candidates, min(candidates, max(2, candidates // _CUT))][:rung_count]


def survivors(trials: Sequence[Trial], *, is_last: bool) -> list[Trial]:
    """Of trials in the grid's order, in which the rate rises. A tie goes to the lower rate."""
    scored = [trial for trial in trials if trial.scores[-1] is not None]
    if is_last:
        return sorted(scored, key=lambda trial: -_outlook(trial))[:1]
    by_other_settings = defaultdict(list)
    for trial in scored:
        by_other_settings[repr(trial.settings | {"train.lr": None})].append(trial)
    teams = [own[start : start + 2] for own in by_other_settings.values() for start in range(max(1, len(own) - 1))]
    teams.sort(key=lambda team: -fmean(map(_outlook, team)))
    in_order = {id(trial): trial for team in teams for trial in sorted(team, key=lambda trial: -_outlook(trial))}
    return list(in_order.values())[: field_sizes(len(trials), 2)[1]]


def _outlook(trial: Trial) -> float:
    scores = [score for score in trial.scores if score is not None]
    return round(scores[-1] + _GAIN_TO_COME * (scores[-1] - scores[0]), 12)


def edges(winner: Trial, trials: Sequence[Trial]) -> dict[str, str]:
    """The keys for which a better value may lie outside the grid. Nothing lies below 0."""
    found = {}
    for key, value in winner.settings.items():
        tried = list({trial.settings[key] for trial in trials})
        if len(tried) > 1 and are_numbers(tried) and value and value in (min(tried), max(tried)):
            found[key] = "lowest" if value == min(tried) else "highest"
    return found
