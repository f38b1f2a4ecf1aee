"""`harness dashboard`: a W&B workspace for one sweep, with a line per arm and a band over its seeds."""

from pathlib import Path
from typing import Any

import wandb
import wandb_workspaces.workspaces as workspaces
from wandb_workspaces.expr import And
from wandb_workspaces.reports.v2 import interface as panels

from harness.commands.sync import destination, require_login
from harness.errors import UserError
from harness.runs.folder import RunFolder, run_folders
from harness.runs.mirror import DEFAULT_PROJECT, group_of, history, may_send_text

_SECTIONS = {
    "Accuracy": (
        "heldout/",
        "validation/",
        "heldout_samples/pass@",
        "task/",
        "gate/",
        "correct_rate",
        "judged_correct_rate",
        "ambiguous_rate",
    ),
    "Reward": ("reward", "true_reward"),
    "The real mixture": ("gradient/share/", "balance/weight/", "losses/", "submitted/"),
    "Drops by reason": ("dropped/",),
    "Objectives that fight": ("gradient/cosine/",),
    "Votes": ("votes/",),
    "Health": (
        *("entropy", "kl_from_base", "cut_off_rate", "reply_tokens", "distinct_replies"),
        *("lr", "grad_norm", "clipped_tokens/", "logprob_gap", "judge/"),
    ),
}
_OPEN_SECTIONS = ("Accuracy", "The real mixture", "Drops by reason", "Votes")


def layout(runs: list[RunFolder]) -> dict[str, list[str]]:
    """The keys of each section's panels. They come from the rows that W&B gets, so no panel is empty."""
    keys = {key for run in runs for row in history(run).values() for key in row if not key.endswith("/zero_weight")}
    sections = {
        name: [key for prefix in prefixes for key in sorted(keys) if key.startswith(prefix)]
        for name, prefixes in _SECTIONS.items()
    }
    tables = ["results", "objectives"]
    if with_text := [run for run in runs if may_send_text(run)]:
        tables += ["specs", "drops"]
        if any(run.sizes()["votes"] for run in with_text):
            tables.append("votes")
    return {name: own for name, own in sections.items() if own} | {"Tables": [f"tables/{name}" for name in tables]}


def build_workspace(runs: list[RunFolder], group: str, entity: str, project: str) -> Any:
    def panel(key: str) -> Any:
        if key.startswith("tables/"):
            return panels.WeavePanelSummaryTable(table_name=key)
        return panels.LinePlot(title=key, x="step", y=[key], groupby_aggfunc="mean", groupby_rangefunc="minmax")

    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=group,
        sections=[
            workspaces.Section(name=name, panels=list(map(panel, keys)), is_open=name in _OPEN_SECTIONS)
            for name, keys in layout(runs).items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis="step", max_runs=100),
        runset_settings=workspaces.RunsetSettings(
            filters=And(workspaces.Metric("Group") == group), groupby=[workspaces.Config("variant")]
        ),
    )


def create_dashboard(folder: Path, project: str | None, entity: str | None, dry_run: bool) -> None:
    runs = run_folders(folder)
    if dry_run:
        print("\n".join(f"{name}: {', '.join(keys)}" for name, keys in layout(runs).items()))
        return
    require_login()
    config = destination(runs[0], project, entity)
    settings = wandb.setup().settings
    try:
        owner = config.entity or settings.entity or wandb.Api().default_entity
        if not owner:
            raise UserError("W&B names no default entity for this login. Give --entity")
        where = config.project or settings.project or DEFAULT_PROJECT
        print(build_workspace(runs, group_of(folder), owner, where).save().url)
    except UserError:
        raise
    except Exception as error:  # the SDK's errors have no common base
        raise UserError(f"W&B did not take the workspace: {error}") from error
