"""`judge=vote`: TTRL's majority vote. It reads the replies and their prompts, and never a reference."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from harness.errors import require
from harness.judges import Judge
from harness.records import Ballot, Grade, Judgement, Rollout
from harness.tasks import TaskSource


@dataclass(kw_only=True)
class Vote(Judge):
    grades = (Grade.CORRECT, Grade.WRONG, Grade.AMBIGUOUS)
    needs_truth = False

    min_votes: int = 2
    representative_only: bool = False
    """Only the winning group's first rollout trains."""
    abstain_on_ties: bool = False
    """Otherwise a tie goes to the answer that came first."""
    check_examples: bool = False
    """Rejects a winner that the prompt's own examples refute."""

    def __post_init__(self) -> None:
        require(self.min_votes >= 1, "judge.min_votes", "at least 1", self.min_votes)

    def attach(self, source: TaskSource, k: int) -> None:
        require(k >= self.min_votes, "sampling.k", f"at least judge.min_votes, {self.min_votes}", k)
        votes = type(source.unadapted).ballots is not TaskSource.ballots
        require(votes, "task", "one that defines `ballots`, for judge=vote", type(source.unadapted).__name__)
        self._source = source

    def judge(self, rollouts: Sequence[Rollout], truth: Sequence[Judgement], rng: Random) -> Sequence[Judgement]:
        blind = [replace(each.response, task=replace(each.task, answer="", solution="", row={})) for each in rollouts]
        ballots = self._source.ballots(blind)
        voters = defaultdict(list)
        for index, rollout in enumerate(rollouts):
            voters[rollout.task.id].append(index)
        judgements: dict[int, Judgement] = {}
        for indices in voters.values():
            judgements.update(zip(indices, self._count([ballots[index] for index in indices]), strict=True))
        return [judgements[index] for index in range(len(rollouts))]

    def _count(self, ballots: Sequence[Ballot]) -> list[Judgement]:
        groups: dict[str, list[int]] = defaultdict(list)
        for index, ballot in enumerate(ballots):
            if ballot.answer is not None:
                groups[ballot.answer].append(index)
        ranked = sorted(groups.values(), key=len, reverse=True)  # stable, so the first occurrence leads a tie
        sizes = [len(group) for group in ranked]
        if not sizes or sizes[0] < self.min_votes:
            kind = "none"
        elif sizes[1:2] == sizes[:1]:
            kind = "tie"
        else:
            kind = "majority" if 2 * sizes[0] > len(ballots) else "plurality"
        no_label = None
        if kind == "none":
            no_label = "no_consensus"
        elif kind == "tie" and self.abstain_on_ties:
            no_label = "tie"
        elif self.check_examples and ballots[ranked[0][0]].refuted:
            no_label = "refuted"

        judgements = []
        for index, ballot in enumerate(ballots):
            leads = bool(ranked) and index == ranked[0][0]
            details = {"vote": ballot.answer, "vote_kind": kind, "vote_leads": leads}
            if no_label:
                grade = Grade.AMBIGUOUS
                withheld = no_label
            elif index in ranked[0]:
                grade = Grade.CORRECT
                withheld = "not_representative" if self.representative_only and not leads else ""
            else:
                grade = Grade.AMBIGUOUS if ballot.answer is None else Grade.WRONG
                withheld = ""
            reason = f"no vote: {ballot.why_none}" if ballot.answer is None else f"voted {ballot.answer[:100]}"
            judgements.append(Judgement(grade=grade, reason=reason, withheld=withheld, details=details))
        return judgements
