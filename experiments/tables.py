"""The study's tables, as the manual shows them. Each is a function of one experiment's runs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from harness.analysis.formats import CHANGE, DETECTABLE, Cell, Display, p_value, percent, shown
from harness.analysis.intervals import holm
from harness.analysis.mixture import Mixture
from harness.analysis.phrases import p_text, points, share_range

Row = dict[Any, Any]
_REPORTED = {"buggy": "-6.8", "no_unlike": "-19.3", "unlike_enabled": "-18.8"}
"""The original study's changes, in points."""
_ARM = shown("arm")
_HOLM = {"p (Holm)": p_value("p_holm")}
_LENGTH = {"reply tokens": shown("tokens", "{:.1f}")}


def _trained_on(mixture: Mixture, *, with_range: bool = True) -> Cell:
    """The objectives that were submitted, the largest share of the gradient first."""

    def cell(row: Row) -> str:
        own = mixture.objectives[(mixture.objectives["arm"] == row["arm"]) & (mixture.objectives["submitted"] > 0)]
        ranked = own.sort_values("gradient_share", ascending=False, kind="stable").to_dict("records")
        share = shown("gradient_share", lambda value: f" {round(100 * value)}%")
        cells = [each["objective"] + share(each).removesuffix("-") for each in ranked]
        if with_range and len(ranked) > 1 and ranked[0]["gradient_steps"]:
            cells[0] += f" ({share_range(ranked[0])})"
        return ", ".join(cells)

    return cell


def _weights(row: Row) -> str:
    return ", ".join(f"{name} {weight:g}" for name, weight in row["weights"].items() if weight)


def _lead(comparisons: pd.DataFrame, of: Callable[[Row], str], over: Callable[[Row], str]) -> Cell:
    leads = {}
    for pair in comparisons.to_dict("records"):
        mirrored = {"delta": 0.0 - pair["delta"], "delta_low": -pair["delta_high"], "delta_high": -pair["delta_low"]}
        leads[pair["arm"], pair["against"]] = points(pair)
        leads[pair["against"], pair["arm"]] = points(mirrored)
    return lambda row: leads.get((of(row), over(row)), "-")


def _twins(mixture: Mixture) -> pd.DataFrame:
    """A row per mixture, with the labels of its `plain` arm and of its `balanced` one, if it has that."""
    twins: dict[str, Row] = {}
    for run in mixture.outcomes.sweep.counted.to_dict("records"):
        arm = run["config"]["arm"]
        row = twins.setdefault(arm["name"], {"arm": arm["name"], "weights": arm["weights"], "balanced": ""})
        row["balanced" if arm["balance"] else "plain"] = run["arm"]
    return pd.DataFrame(twins.values())


def _of_twin(twin: str, cell: Cell) -> Cell:
    return lambda row: cell({"arm": row[twin]}) if row[twin] else "-"


def balanced_shares(mixture: Mixture) -> Display:
    shares = _trained_on(mixture, with_range=False)
    columns = {"arm": _ARM, "weights": _weights}
    columns |= {f"share of the gradient, {twin}": _of_twin(twin, shares) for twin in ("plain", "balanced")}
    return Display.of(_twins(mixture), columns, 4)


def balanced_changes(mixture: Mixture) -> Display:
    twins = _twins(mixture)
    results = mixture.outcomes.results
    comparisons = mixture.outcomes.comparisons
    p_of_pair = {frozenset((pair["arm"], pair["against"])): pair["p"] for pair in comparisons.to_dict("records")}
    paired = twins[twins["balanced"] != ""].to_dict("records")
    corrected = holm([p_of_pair[frozenset((row["plain"], row["balanced"]))] for row in paired])
    p_holm = {row["arm"]: p_text(p) for row, p in zip(paired, corrected, strict=True)}
    columns = {"arm": _ARM, "cold": _of_twin("plain", _by_arm(results, percent("cold_accuracy")))}
    columns |= {f"change, {twin}": _of_twin(twin, _by_arm(results)) for twin in ("plain", "balanced")}
    columns["balancing's lead"] = _lead(comparisons, lambda row: row["balanced"], lambda row: row["plain"])
    columns["p (Holm)"] = lambda row: p_holm.get(row["arm"], "-")
    return Display.of(twins, columns)


def definitions(mixture: Mixture) -> Display:
    columns = {"losses=": _ARM, "share of the gradient": _trained_on(mixture), **CHANGE}
    columns |= {"against default": _lead(mixture.outcomes.comparisons, _ARM, lambda _: "default"), **_LENGTH}
    return Display.of(mixture.outcomes.results, columns, 2)


def routing(mixture: Mixture) -> Display:
    columns = {"arm": _ARM, **CHANGE, **_HOLM, **DETECTABLE}
    columns["HumanEval+, cold"] = _by_arm(mixture.costs.further, percent("cold_accuracy"))
    columns["HumanEval+, change"] = _by_arm(mixture.costs.further)
    columns["original"] = lambda row: _REPORTED[row["arm"]]
    return Display.of(mixture.outcomes.results, columns)


def code_and_form(mixture: Mixture) -> Display:
    """A change is one of form where either reply has no code to run."""
    results = mixture.outcomes.results
    table = results.assign(delta_from_code=results["delta"] - results["delta_from_readability"])
    submitted = mixture.objectives[mixture.objectives["submitted"] > 0]
    cells = submitted["objective"] + " " + submitted["submitted"].astype(str)
    entries = cells.groupby(submitted["arm"]).agg(", ".join)
    columns: dict[str, Cell] = {"arm": _ARM, "routes submitted": lambda row: entries[row["arm"]]}
    columns |= {**_LENGTH, "cut off": percent("cut_off")}
    for name, column in (("code", "delta_from_code"), ("form", "delta_from_readability")):
        columns[f"change from {name}"] = shown(column, lambda part: f"{100 * part:+z.1f}")
    return Display.of(table, columns, 2)


def votes(mixture: Mixture) -> Display:
    retention = {(row["arm"], row["domains"]): points(row) for row in mixture.outcomes.retention.to_dict("records")}
    table = mixture.outcomes.results.merge(mixture.votes[mixture.votes["kind"] == "all"], how="left", on="arm")
    columns = {"arm": _ARM, "prompts labelled": percent("labelled_share"), "labels right": percent("label_accuracy")}
    columns |= {"pass@1": percent("pass_at_1"), **CHANGE}
    columns["trained domains"] = lambda row: retention[row["arm"], "trained"]
    columns["other domains"] = lambda row: retention[row["arm"], "other"]
    return Display.of(table.assign(labelled_share=table["labelled"] / table["prompts"]), columns)


def led_by(arm: str, mixture: Mixture) -> Display:
    columns = {"arm": _ARM, "rollouts": shown("rollouts", "{:,.0f}"), **CHANGE}
    if len(mixture.outcomes.results) > 1:
        columns[f"{arm}'s lead"] = _lead(mixture.outcomes.comparisons, lambda _: arm, _ARM)
    return Display.of(mixture.outcomes.results, columns)


def baselines(mixture: Mixture) -> Display:
    columns = {"arm": _ARM, "rollouts": shown("rollouts", "{:,.0f}"), "updates": shown("updates", "{:g}")}
    return Display.of(mixture.outcomes.results, columns | CHANGE | _HOLM | _LENGTH)


def _by_arm(table: pd.DataFrame, cell: Cell = points) -> Cell:
    cells = {row["arm"]: cell(row) for row in table.to_dict("records")}
    return lambda row: cells[row["arm"]]


def _ranked(mixture: Mixture) -> pd.DataFrame:
    return mixture.outcomes.results.sort_values("accuracy", ascending=False, kind="stable")


def methods(mixture: Mixture) -> Display:
    contest = mixture.outcomes.sweep.contest
    assert contest
    rates = {arm: search.winner["train.lr"] for arm, search in contest.arms.items() if search.winner}
    columns: dict[str, Cell] = {"arm": _ARM, "lr": lambda row: f"{rates[row['arm']]:g}", **CHANGE, **_HOLM}
    columns["recommended_rl's lead"] = _lead(mixture.outcomes.comparisons, lambda _: "recommended_rl", _ARM)
    return Display.of(_ranked(mixture), columns)


def method_costs(mixture: Mixture) -> Display:
    costs = mixture.costs

    def against_grpo(measure: str) -> Cell:
        return _lead(costs.comparisons[costs.comparisons["measure"] == measure], _ARM, lambda _: "grpo_tuned")

    columns = {"arm": _ARM, "KL from the base": _by_arm(mixture.outcomes.dynamics, shown("kl_from_base", "{:.2f}"))}
    columns["pass@4"] = _by_arm(costs.pass_at_k[costs.pass_at_k["k"] == 4])
    columns["pass@4, against grpo_tuned"] = against_grpo("pass@4")
    columns["gym tasks"] = _by_arm(costs.further)
    columns["gym, against grpo_tuned"] = against_grpo("gym_small")
    return Display.of(_ranked(mixture), columns)


def search_rl(mixture: Mixture) -> Display:
    columns: dict[str, Cell] = {"arm": lambda row: f"arm.replay={row['config']['arm']['replay']}"}
    columns |= {"rollouts": shown("rollouts", "{:,.0f}"), "updates": shown("updates", "{:g}")}
    configs = mixture.outcomes.sweep.counted.drop_duplicates("arm")[["arm", "config"]]
    table = mixture.outcomes.results.merge(configs, on="arm")
    return Display.of(table, columns | {"validation": percent("validation_accuracy")})


TABLES: dict[str, list[Callable[[Mixture], Display]]] = {
    "methods": [methods, method_costs],
    "methods_gym": [partial(led_by, "recommended_rl")],
    "methods_half": [partial(led_by, "recommended_rl")],
    "search_rl": [search_rl],
    "solutions": [partial(led_by, "recommended")],
    "balanced": [balanced_shares, balanced_changes],
    "routing_1_7b": [routing, code_and_form],
    "definitions": [definitions],
    "ttrl": [votes],
    "baselines": [baselines],
}
"""By the experiment's folder."""
