"""The published study: its archives, the tables and pages built from them, and the configs that it ran."""

import dataclasses
import io
import re
import subprocess
import tarfile
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from claims import claims, tables_in
from harness.experiments.archive import ARCHIVE, opened, write_archive
from harness.experiments.publish import published_files
from harness.experiments.tables import TABLES
from support import composed, harness, quick, write_run

from harness import api
from harness.analysis.load import load
from harness.errors import UserError
from harness.runs.identity import data_locations, method_settings
from harness.sweep.entrants import entrants_of

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs/results.md")
published = cache(lambda: published_files(ROOT))


def identity(config):
    settings = method_settings(config) | {"seed": config["seed"]}
    return {key: value for key, value in settings.items() if key not in data_locations(settings)}


@cache
def archived_configs(name):
    with opened(ROOT / "experiments" / name) as sweep:
        return list(sweep.runs["config"])


def test_tables_and_pages_are_what_the_archives_give():
    for path, text in published().items():
        if path.suffix == ".csv":  # whose last digit may depend on the CPU
            pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(io.StringIO(text)), obj=str(path))
        else:
            assert path.read_text(encoding="utf-8") == text, f"{path} is stale: run `make tables`"
    assert all(f"<!-- experiments/{name} -->" in PAGES[1].read_text() for name in TABLES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_figure_in_the_prose_is_its_own_arms(page):
    found = claims(page.read_text(), tables_in(published()[PAGES[1]]))
    assert found
    assert [claim for claim in found if not claim.holds] == []


@pytest.mark.parametrize(
    ("prose", "holds"),
    [
        ("[Here](experiments/one) `a` gains +2.0 [+1.0, +3.0] to 42.0%, and `arm=b` -5.5.", [True, True, True]),
        ("[Here](experiments/one) `a` gains -5.5, and `b` +2.0.", [False, False]),
        ("[Here](experiments/one) `a` gains +2.0 [+1.0, +4.0], or +3.0, or 2.0%, or 2 points.", [False] * 4),
        ("[There](experiments/two) `a` gains +2.0, or +9.0.", [False, True]),
        ("## [One](../experiments/one)\n\n- `a` gains +2.0.\n- That is +2.0.", [True, False]),
        ("[Here](experiments/one) `a` gains.\n\n## Other\n\n`a` gains +2.0.", [False]),
    ],
)
def test_a_figure_of_another_arm_or_experiment_is_caught(prose, holds):
    one = "| arm | x | y |\n| - | - | - |\n| a | 42.0% | +2.0 [+1.0, +3.0] |\n| b | 34.5% | -5.5 [-7.0, -4.0] |"
    tables = tables_in(f"<!-- experiments/one -->{one}<!-- end --><!-- experiments/two -->\n| a | +9.0 |<!-- end -->")
    assert [claim.holds for claim in claims(prose, tables)] == holds


def test_each_quoted_finding_is_in_a_published_report():
    reports = "".join(text for path, text in published().items() if path.name == "results.md" and path not in PAGES)
    quoted = [line for page in PAGES for line in re.findall(r"^> (.+)", page.read_text(), re.MULTILINE)]
    assert quoted
    assert [line for line in quoted if line not in reports] == []


@cache
def study_commands():
    """By experiment, the `harness` commands whose runs study.sh archives."""
    script = 'harness() { echo "$@"; }; python() { echo "$@"; }; MBPP=data; . experiments/study.sh'
    lines = subprocess.run(["sh", "-c", script], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    calls = [line.split() for line in lines.splitlines()]
    by_out = {words[-1].removeprefix("out="): words[:-1] for words in calls if words[0] != "-m"}
    return {Path(words[-1]).name: [by_out[out] for out in words[2:-2]] for words in calls if words[0] == "-m"}


def asked_for(command, *arguments):
    if command == "run":
        return composed(*arguments)
    with opened(ROOT / "experiments/methods") as sweep:
        searches = sweep.contest.arms
    entrants = composed(*arguments, command="compare", then=entrants_of)
    return [setup for entrant in entrants for setup in entrant.finals(searches[entrant.label].winner)]


@pytest.mark.parametrize("name", TABLES)
def test_the_studys_script_asks_for_the_runs_that_were_published(name):
    asked = [dataclasses.asdict(setup.config) for words in study_commands()[name] for setup in asked_for(*words)]
    ran, wanted = (sorted(sorted(identity(each).items()) for each in side) for side in (archived_configs(name), asked))
    assert ran == wanted


def test_recommended_rl_is_what_won_its_search_and_the_gym_got_the_leading_four_at_their_rates():
    ran = {config["arm"]["name"]: config for config in archived_configs("methods")}
    [setup] = composed("arm=recommended_rl", "sampling.max_new_tokens=32")
    shipped, scored = (method_settings(each) for each in (dataclasses.asdict(setup.config), ran["recommended_rl"]))
    assert {key.partition(".")[0] for key, _ in shipped.items() ^ scored.items()} == {"task", "eval"}
    leading = pd.read_csv(ROOT / "experiments/methods/results.csv").nlargest(4, "accuracy")["arm"]
    on_gym = {config["arm"]["name"]: config["train"]["lr"] for config in archived_configs("methods_gym")}
    assert on_gym == {arm: ran[arm]["train"]["lr"] for arm in leading}


def test_two_large_changes_count_among_thirteen_arms_of_three_seeds():
    with opened(ROOT / "tests/data/three-seeds") as sweep:
        results = api.results(sweep)
    assert len(results) == 13
    assert list(results["arm"][results["p_holm"] < 0.05]) == ["kto_only", "sft_reference"]


@pytest.mark.parametrize("name", TABLES)
def test_an_archive_is_small_and_names_no_local_path(name):
    path = ROOT / "experiments" / name / ARCHIVE
    with tarfile.open(path) as archive:
        descriptions = [archive.extractfile(each).read() for each in archive if each.name.endswith("run.json")]
    assert descriptions
    assert not re.search(rb'[" ]/\w+/', b"".join(descriptions))
    assert path.stat().st_size < (1_000_000 if name == "methods" else 500_000)  # it has 50 runs, with pass@k


def test_an_archive_gives_the_tables_of_its_sweep_and_holds_no_text(llama, tmp_path):
    assert harness("run", "-m", "arm=recommended,ttrl", "seed=0,1", *quick(llama, tmp_path / "runs")) == 0
    write_archive([tmp_path / "runs"], tmp_path / "kept")
    with opened(tmp_path / "kept") as sweep:
        for table in (api.results, api.objectives):
            pd.testing.assert_frame_equal(table(sweep), table(load(tmp_path / "runs")))
        assert list(api.results(sweep)["arm"]) == ["recommended", "ttrl"]
        assert str(tmp_path.parent) not in sweep.runs[["config", "model"]].to_json().replace("\\/", "/")
        assert not {"prompt", "text"} & set(sweep.table("evals"))


def test_an_unfinished_sweep_is_not_archived(tmp_path):
    write_run(tmp_path / "runs/a", status="running")
    with pytest.raises(UserError, match="did not finish: a"):
        write_archive([tmp_path / "runs"], tmp_path / "kept")
