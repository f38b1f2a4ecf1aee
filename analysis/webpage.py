"""report/index.html: one file that holds its styles, scripts and data, and every table and figure to take away."""

import base64
import json
from collections.abc import Mapping
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader

from harness.runs.identity import method_settings
from harness.wording import counted

from .curves import curve_data
from .diagnosis import Rank
from .flips import Flips
from .intervals import LEVEL
from .mixture import Mixture
from .outcomes import Outcomes
from .palette import PALETTE
from .phrases import ACCURACY, p_text
from .standing import to_settle
from .summary import Words
from .tables import Table

_TEMPLATES = Environment(loader=FileSystemLoader(Path(__file__).parent / "page"), autoescape=True)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def webpage(
    mixture: Mixture,
    words: Words,
    tables: Mapping[str, Table],
    written: Mapping[str, bytes],
    flips: Flips,
    *,
    is_live: bool,
) -> str:
    outcomes = mixture.outcomes
    runs = outcomes.sweep.runs
    drawings = {name.removesuffix(".svg"): svg.decode() for name, svg in written.items() if name.endswith(".svg")}
    downloads = {name: content for name, content in written.items() if name.endswith((".csv", ".tex", ".pdf"))}
    ranked = outcomes.lead.sort_values("delta", ascending=False, kind="stable").to_dict("records")
    return _TEMPLATES.get_template("index.html").render(
        **vars(words),
        findings_by_arm=[(arm, list(own)) for arm, own in groupby(words.findings, lambda finding: finding.arm)],
        detail=Rank.DETAIL,
        changes={row["arm"]: outcomes.measure.interval(row) for row in ranked if pd.notna(row["delta"])},
        measure=outcomes.measure.name,
        about=_about(runs),
        why_no_shares=_why_no_shares(mixture),
        tables={name: table.display for name, table in tables.items() if table.display.rows},
        figures={name: svg[svg.index("<svg") :] for name, svg in drawings.items()},
        plotly=files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8"),
        data={
            "is_live": is_live,
            "arms": [row["arm"] for row in ranked],
            "palette": PALETTE,
            "first_measure": "correct_rate" if outcomes.measure is ACCURACY else "true_reward",
            "downloads": {name: base64.b64encode(content).decode() for name, content in downloads.items()},
            "curves": curve_data(outcomes.sweep),
            "pairs": _pairs(outcomes),
            "settings": {
                run["arm"]: method_settings(run["config"]) for run in runs.drop_duplicates("arm").to_dict("records")
            },
            "runs": list(map(_provenance, runs.to_dict("records"))),
            "flips": {"runs": flips.runs, "texts": list(flips.texts)},
        },
    )


def _about(runs: pd.DataFrame) -> str:
    models = sorted({Path(config["model"].get("name", "")).name for config in runs["config"]})
    tasks = sorted({str(config.get("task", {}).get("_target_", "")).rpartition(".")[2] for config in runs["config"]})
    counts = f"{counted(len(runs), 'run')} of {counted(runs['arm'].nunique(), 'arm')}"
    return " · ".join(filter(None, [counts, ", ".join(models), ", ".join(tasks)]))


def _why_no_shares(mixture: Mixture) -> str | None:
    if mixture.objectives["gradient_steps"].any():
        return None
    if all(config["train"].get("gradient_shares_every") == 0 for config in mixture.runs["config"]):
        return "Shares of the gradient were not measured, since train.gradient_shares_every is 0."
    return "No run has trained long enough for its gradient to be measured. Lower train.gradient_shares_every."


def _pairs(outcomes: Outcomes) -> list[list[str]]:
    """Two arms, and a sentence about them."""
    measure = outcomes.measure
    pairs = []
    for pair in outcomes.comparisons.to_dict("records"):
        outcome = (
            "That is more than noise" if pair["p_holm"] < LEVEL else f"They cannot be told apart: {to_settle(pair)}"
        )
        lead = f"{pair['arm']} leads {pair['against']} by {measure.interval(pair)}{measure.unit}"
        p = f"p after Holm’s correction for {counted(len(outcomes.comparisons), 'pair')}: {p_text(pair['p_holm'])}"
        test = f"on {counted(pair['seeds'], 'shared seed')} ({p})"
        pairs.append([pair["arm"], pair["against"], f"{lead}, {test}. {outcome}."])
    return pairs


def _provenance(run: dict[Any, Any]) -> dict[str, Any]:
    facts = {
        "Arm": f"{run['arm']}, seed {run['seed']}",
        "Status": run["left_out"] or "finished",
        "Command": run["command"] if pd.notna(run["command"]) else None,
        "Started": run["started"],
        "Commit": run["git_commit"] if pd.notna(run["git_commit"]) else None,
        "Model": ", ".join(f"{key} {value}" for key, value in run["model"].items() if value is not None),
        "Versions": ", ".join(f"{name} {version}" for name, version in run["versions"].items()),
    }
    shown = {name: fact or "not recorded" for name, fact in facts.items()} | {
        "Notes": "\n".join(run["notes"]) or "none"
    }
    return {"name": run["run"], "facts": shown, "config": json.dumps(run["config"], indent=1)}
