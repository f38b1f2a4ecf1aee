"""What an adapter has seen, by the run folders that it comes from."""

from pathlib import Path

from harness.adapter_files import adapter_folder
from harness.runs.folder import RunFolder
from harness.tasks.splits import prompt_key


def trained_prompts(adapter: str) -> set[str]:
    """The keys of its run's prompts, and of the runs that that one started from, as far as they are still there."""
    prompts = set()
    visited = set()
    path = adapter_folder(adapter).resolve().parent
    while path not in visited:
        visited.add(path)
        run = RunFolder(path)
        prompts |= {prompt_key(row.get("question") or row["prompt"]) for row in run.rows("rollouts")}
        path = Path(run.description.get("started_from") or path)
    return prompts
