"""compare.json: what each arm of a comparison tried, and which candidate won."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from harness.cache import atomic_write
from harness.errors import UserError, first_line
from harness.runs.folder import CONTEST


class Trial(BaseModel):
    settings: dict[str, Any]
    scores: list[float | None] = []
    """On validation, at each rung that it was sent to. None is for one that did not get there."""
    fate: str = ""


class Search(BaseModel):
    """Of one arm."""

    trials: list[Trial]
    winner: dict[str, Any] | None
    edges: dict[str, str]
    """The keys whose winning value is the grid's `lowest` or `highest`."""
    cold_score: float | None = None

    @property
    def found_no_gain(self) -> bool:
        """Among the candidates that got furthest. The choice then says only which did the least harm."""
        furthest = max(len(trial.scores) for trial in self.trials)
        scores = [trial.scores[-1] for trial in self.trials if len(trial.scores) == furthest > 0]
        return self.cold_score is not None and all(score is None or score <= self.cold_score for score in scores)


class Contest(BaseModel):
    grid: dict[str, list[Any]]
    rollouts: int
    rungs: list[float]
    """As shares of a run."""
    seed: int
    running: bool = True
    arms: dict[str, Search] = {}

    def write(self, out: Path) -> None:
        try:
            out.mkdir(parents=True, exist_ok=True)
            with atomic_write(out / CONTEST) as file:
                file.write(self.model_dump_json(indent=2).encode() + b"\n")
        except OSError as error:
            raise UserError(f"out: cannot write in {out}: {error.strerror}") from error


def read_contest(out: Path) -> Contest | None:
    if not (file := out / CONTEST).is_file():
        return None
    try:
        return Contest.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise UserError(f"{file} is damaged: {first_line(error)}") from error


def written(settings: dict[str, Any]) -> list[str]:
    """As overrides."""
    return [f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in settings.items()]
