"""`harness report`: writes a sweep's page, tables and figures from its run folders alone."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader

from harness.cache import atomic_write
from harness.errors import UserError
from harness.wording import counted

from . import diagnosis
from .costs import Costs
from .flips import Flips
from .formats import ACCURACIES, CHANGE, DETECTABLE, Cell, Display, change, csv, markdown_text, p_value, percent, shown
from .load import load
from .mixture import Mixture
from .outcomes import NOT_REACHED, Outcomes
from .phrases import ACCURACY, REWARD, Measure, share_range
from .reward_functions import by_function
from .verdict import verdict

_MOST_OBJECTIVE_COLUMNS = 8
_OPTIONAL_TABLES = ("reward_functions", "pass_at_k", "further_tasks")
_CELL_NOTE = "An objective's cell is its requested weight, then routes submitted / opened. The others were dropped."


def _cut_off(row: dict[Any, Any]) -> str:
    return "-" if pd.isna(row["cut_off"]) else f"{row['cold_cut_off']:.0%} to {row['cut_off']:.0%}"


_BASELINES = {"constant": percent("constant_accuracy"), "cut off": _cut_off}


def _reward_from_to(row: dict[Any, Any]) -> str:
    return "-" if pd.isna(row["reward"]) else f"{row['cold_reward']:.3g} to {row['reward']:.3g}"


def _leading_columns(outcomes: Outcomes) -> dict[str, Cell]:
    """For rows of `Outcomes.lead`."""
    if outcomes.measure is ACCURACY:
        rewards = {"reward": _reward_from_to} if outcomes.has_rewards else {}
        return CHANGE | rewards | _BASELINES | {"validation": _validation_alone(outcomes.measure)}
    accuracy = outcomes.results.set_index("arm")

    def correct(row: dict[Any, Any]) -> str:
        own = accuracy.loc[row["arm"]].to_dict()
        return "-" if pd.isna(own["accuracy"]) else f"{own['cold_accuracy']:.0%} to {own['accuracy']:.0%}"

    return {
        "cold reward": shown("cold_accuracy", "{:.3g}"),
        "reward": shown("accuracy", "{:.3g}"),
        "change [95%]": partial(change, measure=REWARD),
        "correct": correct,
        "constant": shown("constant_accuracy", "{:.3g}"),
        "cut off": _cut_off,
        "validation": _validation_alone(outcomes.measure),
    }


def _from_to(name: str, form: str) -> Cell:
    def cell(row: dict[Any, Any]) -> str:
        return "-" if pd.isna(row[f"late_{name}"]) else f"{row[f'early_{name}']:{form}} to {row[f'late_{name}']:{form}}"

    return cell


def _last_kl(row: dict[Any, Any]) -> str:
    return "-" if pd.isna(row["kl_from_base"]) else f"{row['kl_from_base']:.3f} at step {row['kl_step']:.0f}"


def write_report(*folders: Path, out: Path | None = None) -> str:
    """Writes `out`, by default report/ in the first folder, and returns the summary in Markdown."""
    files = report_files(Mixture(Outcomes(load(*folders))))
    _write(out or folders[0] / "report", files)
    return files["results.md"]


def report_files(mixture: Mixture) -> dict[str, str]:
    """The text of each, by name."""
    outcomes = mixture.outcomes
    tables = _tables(outcomes, mixture)
    flips = Flips.of(outcomes.sweep)
    words = {
        "verdict": verdict(outcomes),
        "findings": list(diagnosis.findings(mixture, flips)),
        "caveats": list(diagnosis.caveats(outcomes)),
        "absences": list(diagnosis.absences(outcomes)),
    }
    notes = [_CELL_NOTE, *words["findings"], *words["caveats"], *words["absences"]]
    summary = f"{_overview(outcomes, mixture).markdown()}\n{markdown_text(' '.join(words['verdict']))}\n\n"
    summary += "".join(f"- {markdown_text(note)}\n" for note in notes)

    files: dict[str, str] = {}
    for name, (table, display) in tables.items():
        files |= {f"{name}.csv": csv(table), f"{name}.md": display.markdown(), f"{name}.tex": display.latex()}
    figures = draw_figures(mixture)
    files |= {f"{name}.svg": svg for name, svg in figures.items()}
    page = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True).get_template("page.html")
    files["results.md"] = summary
    files["index.html"] = page.render(
        **words,
        measure=outcomes.measure.name,
        about=_about(outcomes.sweep.runs),
        tables={name: display for name, (_, display) in tables.items() if display.rows},
        figures={name: svg[svg.index("<svg") :] for name, svg in figures.items()},
        flips={"runs": flips.runs, "texts": list(flips.texts)},
    )
    return files


def draw_figures(mixture: Mixture) -> dict[str, str]:
    from .figures import all_figures

    return all_figures(mixture)


def _write(out: Path, files: dict[str, str]) -> None:
    from .figures import FIGURES

    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with atomic_write(out / name) as file:
                file.write(text.encode(errors="replace"))
        tables = (f"{name}.{kind}" for name in _OPTIONAL_TABLES for kind in ("csv", "md", "tex"))
        for stale in {*tables, *(f"{name}.svg" for name in FIGURES)} - files.keys():
            (out / stale).unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"cannot write the report to {out}: {error.strerror}") from error


def _about(runs: pd.DataFrame) -> str:
    models = sorted({Path(config["model"].get("name", "")).name for config in runs["config"]})
    tasks = sorted({str(config.get("task", {}).get("_target_", "")).rpartition(".")[2] for config in runs["config"]})
    counts = f"{counted(len(runs), 'run')} of {counted(runs['arm'].nunique(), 'arm')}"
    return " · ".join(filter(None, [counts, ", ".join(models), ", ".join(tasks)]))


def _overview(outcomes: Outcomes, mixture: Mixture) -> Display:
    requested = mixture.objectives[mixture.objectives["weight"] > 0]
    cells = {
        (row["arm"], row["objective"]): f"{row['weight']:g}: {row['submitted']}/{row['opened']}"
        for row in requested.to_dict("records")
    }

    def routes(name: str) -> Cell:
        return lambda row: cells.get((row["arm"], name), "-")

    def all_routes(row: dict[Any, Any]) -> str:
        return ", ".join(f"{name} {cell}" for (arm, name), cell in cells.items() if arm == row["arm"])

    columns = {"arm": shown("arm"), "seeds": shown("seeds")}
    if requested["objective"].nunique() <= _MOST_OBJECTIVE_COLUMNS:
        columns |= {name: routes(name) for name in mixture.objectives["objective"].unique()}
    else:
        columns["objectives"] = all_routes
    return Display.of(outcomes.lead, columns | _leading_columns(outcomes))


def _validation_alone(measure: Measure) -> Cell:
    """What a search, which leaves the held-out split unseen, has to go by."""
    score = shown("validation_accuracy", lambda value: format(value, measure.level_format))
    return lambda row: score(row) if pd.isna(row["accuracy"]) else "-"


def _steps_to_90(row: dict[Any, Any]) -> str:
    if row["steps_to_90"] == NOT_REACHED and row["seeds_reaching_90"]:
        return f"{NOT_REACHED} in {row['seeds'] - row['seeds_reaching_90']} of {row['seeds']}"
    return shown("steps_to_90")(row)


def _optional_tables(outcomes: Outcomes) -> dict[str, tuple[pd.DataFrame, Display]]:
    """Those of `task.rewards`, `eval.samples` and `eval.tasks`, where a run has them."""
    costs = Costs(outcomes)
    tested = {"seeds": shown("seeds"), "tasks": shown("tasks"), **CHANGE, "p (Holm)": p_value("p_holm")}
    functions = {"arm": shown("arm"), "function": shown("function"), "weight": shown("weight", "{:g}")}
    functions |= {"applies to": shown("applies_to", "{:.0%}"), "cold": shown("cold_reward", "{:.3g}")}
    tables = {
        "reward_functions": (by_function(outcomes), functions | {"trained": shown("reward", "{:.3g}")}),
        "pass_at_k": (costs.pass_at_k, {"arm": shown("arm"), "measure": shown("k", "pass@{}"), **tested}),
        "further_tasks": (costs.further, {"arm": shown("arm"), "task": shown("task"), **tested, "cut off": _cut_off}),
    }
    return {name: (table, Display.of(table, columns, 2)) for name, (table, columns) in tables.items() if len(table)}


def _tables(outcomes: Outcomes, mixture: Mixture) -> dict[str, tuple[pd.DataFrame, Display]]:
    def plain(*names: str) -> dict[str, Cell]:
        return {name.replace("_", " "): shown(name) for name in names}

    def percents(*names: str) -> dict[str, Cell]:
        return {name.replace("_at_", "@").replace("_", " "): percent(name) for name in names}

    tests = {"p": p_value("p"), "p (Holm)": p_value("p_holm")}
    leading = list(_leading_columns(outcomes).items())
    results = {**plain("arm", "seeds"), **dict(leading[:3]), **tests, **dict(leading[3:])}
    results |= DETECTABLE if outcomes.measure is ACCURACY else {"detectable": shown("detectable", "{:.2g}")}
    results |= {"steps to 90%": _steps_to_90}
    results |= {"base tests": percent("base_accuracy"), **percents("judge_agreement")}
    results |= {"left out": lambda row: str(row["runs_left_out"] or "-")}
    objectives = {
        **plain("arm", "objective"),
        "weight": shown("weight", "{:g}"),
        **plain("opened", "submitted", "tokens"),
    }
    objectives |= percents("weight_share", "loss_share", "gradient_share")
    objectives["its range"] = lambda row: share_range(row) if row["gradient_steps"] else "-"
    objectives |= percents("requested_share", "clipped_share")
    dynamics = {**plain("arm"), "reward": _from_to("reward", ".2f"), "entropy": _from_to("entropy", ".2f")}
    dynamics |= {"cut off": _from_to("cut_off_rate", ".0%"), "KL from the base": _last_kl}
    pairs: dict[str, Cell] = {
        **plain("arm", "against", "seeds"),
        "lead [95%]": partial(change, measure=outcomes.measure),
        **tests,
    }
    domains = {**plain("arm", "domain", "tasks"), **ACCURACIES, "change": shown("delta", lambda d: f"{100 * d:+.1f}")}
    retention = {**plain("arm", "domains", "tasks"), **CHANGE}
    cosines = {**plain("arm", "objective", "other"), "cosine": shown("cosine", "{:+.2f}"), **plain("steps")}
    votes = plain("arm", "kind", "prompts", "labelled") | percents("label_accuracy", "pass_at_1", "majority_at_k")
    gate = plain("arm", "fate", "first_commit", "last_commit", "tasks")
    gate |= percents("accuracy", "accepted_accuracy", "starting_accuracy")
    requested = mixture.objectives[mixture.objectives["weight"] > 0]
    return _optional_tables(outcomes) | {
        "results": (outcomes.results, Display.of(outcomes.lead, results)),
        "dynamics": (outcomes.dynamics, Display.of(outcomes.dynamics, dynamics)),
        "objectives": (mixture.objectives, Display.of(requested, objectives, 2)),
        "comparisons": (outcomes.comparisons, Display.of(outcomes.comparisons, pairs, 2)),
        "domains": (outcomes.domains, Display.of(outcomes.domains, domains, 2)),
        "retention": (outcomes.retention, Display.of(outcomes.retention, retention, 2)),
        "cosines": (mixture.cosines, Display.of(mixture.cosines, cosines, 3)),
        "votes": (mixture.votes, Display.of(mixture.votes, votes, 2)),
        "gate": (mixture.gate, Display.of(mixture.gate, gate, 2)),
    }
