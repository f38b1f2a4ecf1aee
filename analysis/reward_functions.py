"""Each of `task.rewards` apart, and whether the reward and the ground truth tell the same story."""

from collections.abc import Iterator

import pandas as pd

from .intervals import LEVEL
from .outcomes import Outcomes, spread
from .phrases import ACCURACY, REWARD, listed, points

COLUMNS = ["arm", "function", "weight", "applies_to", "cold_reward", "reward", "training_low", "training_high"]


def by_function(outcomes: Outcomes) -> pd.DataFrame:
    """Held-out means over the replies that a function applies to, and the range of its means at the training steps."""
    rows = []
    weights = {
        run["arm"]: run["config"].get("task", {}).get("reward_weights")
        for run in outcomes.sweep.counted.to_dict("records")
    }
    for arm, paired in outcomes.paired.groupby("arm", sort=False):
        cold = spread(paired, "cold_rewards")
        final = spread(paired)
        trained = spread(outcomes.steps[outcomes.steps["arm"] == arm]).reindex(columns=final.columns)
        for name, weight in zip(final.columns, weights[arm] or [1.0] * len(final.columns), strict=False):
            levels = [final[name].notna().mean(), cold[name].mean(), final[name].mean()]
            rows.append([arm, name, weight, *levels, trained[name].min(), trained[name].max()])
    return pd.DataFrame(rows, columns=COLUMNS)


def reward_against_accuracy(outcomes: Outcomes) -> Iterator[str]:
    if not outcomes.has_rewards or outcomes.measure is not ACCURACY:
        return
    scored = outcomes.results.dropna(subset=["delta", "reward_delta"])
    rose = scored[(scored["reward_p_holm"] < LEVEL) & (scored["reward_delta"] > 0)]
    improved = (rose["p_holm"] < LEVEL) & (rose["delta"] > 0)
    for row in rose[~improved].to_dict("records"):
        reward = REWARD.interval({key: row[f"reward_{key}"] for key in ("delta", "delta_low", "delta_high")})
        accuracy = "did not" if row["delta"] <= 0 else "did not rise by more than noise"
        yield f"{row['arm']}’s reward rose by {reward}, and its accuracy {accuracy}: {points(row)} points."
    if improved.any():
        yield f"The reward of {listed(list(rose['arm'][improved]))} rose along with accuracy."


def idle_functions(table: pd.DataFrame) -> Iterator[str]:
    """One that never varies teaches nothing, and most often misreads its arguments."""
    values = table[["cold_reward", "reward", "training_low", "training_high"]]
    for name, own in values.groupby(table["function"], sort=False):
        seen = set(own.stack().dropna())
        if not seen:
            yield f"The reward function {name!s} applied to no reply."
        elif len(seen) == 1:
            yield f"The reward function {name!s} averaged {seen.pop():g} at every step, so check what it is given."
