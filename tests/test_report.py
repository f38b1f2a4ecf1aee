import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness.analysis.intervals import paired_change
from scipy import stats
from support import harness


def write_run(folder, arm="a", seed=0, cold="0011", final="0111", status="finished", lr=0.1, **extra):
    folder.mkdir(parents=True)
    config = {"seed": seed, "arm": {"name": arm, "weights": {"sft": 1, "coh": 2}}, "train": {"lr": lr}, "model": {}}
    about = {"format": 1, "status": status, "arm": arm, "seed": seed, "config": config, "position": 0, "steps": 2}
    about |= {"started": folder.name, "data_checksum": "abc", "model": {"revision": None, "dtype": "float32"}}
    (folder / "run.json").write_text(json.dumps(about | extra))
    tables = {
        "steps": [{"step": 1, "commit": 1}, {"step": 2, "commit": None}],
        "ledger": [
            {"objective": "sft", "status": "submitted", "reason": None, "tokens": 5},
            {"objective": "coh", "status": "dropped", "reason": "no_critique", "tokens": 0},
        ],
        "evals": [
            {"step": step, "split": split, "task_id": f"{task:03}", "grade": "correct" if mark == "1" else "ambiguous"}
            for step, split, marks in ((0, "heldout", cold), (2, "validation", "1111"), (2, "heldout", final))
            for task, mark in sorted(enumerate(marks), reverse=bool(step))
        ],
    }
    for name, rows in tables.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def report(folder):
    assert harness("report", folder) == 0
    return pd.read_csv(folder / "report/results.csv").set_index("arm"), (folder / "report/results.md").read_text()


def test_changes_are_paired_by_task_and_cover_seeds_and_tasks(tmp_path):
    finals = ["0111" * 25, "1111" * 25, "0110" * 25]
    for seed, final in enumerate(finals):
        write_run(tmp_path / f"{seed}", seed=seed, cold="0011" * 25, final=final)
    results, markdown = report(tmp_path)
    seed_variance, task_variance = 0.0625, np.var([1 / 3, 1, 0, -1 / 3] * 25, ddof=1)
    half_width = math.sqrt(4.302653**2 * seed_variance / 3 + 1.984217**2 * task_variance / 100)
    expected = {"seeds": 3, "cold_accuracy": 0.5, "accuracy": 0.75, "delta": 0.25}
    expected |= {"delta_low": 0.25 - half_width, "delta_high": 0.25 + half_width}
    assert results.loc["a", list(expected)].to_dict() == pytest.approx(expected, abs=1e-5)
    assert "1: 3/3" in markdown
    assert "a never trained on coh (3 no_critique)" in markdown
    assert "one seed" not in markdown


def test_a_format_1_folder_still_opens(tmp_path):
    shutil.copytree(Path(__file__).parent / "data/format-1", tmp_path / "run")
    results, markdown = report(tmp_path)
    assert results.loc["buggy", ["seeds", "tasks", "steps"]].tolist() == [1, 4, 1]
    assert "buggy never trained on coh" in markdown


def test_one_seed_gets_a_paired_t_interval_and_mcnemar():
    differences = np.array([[1.0] * 9 + [-1.0] + [0.0] * 30])
    change = paired_change(differences)
    assert (change.low, change.high) == pytest.approx(stats.ttest_1samp(differences[0], 0).confidence_interval())
    assert change.mcnemar_p == pytest.approx(2 * 11 / 1024)


@pytest.mark.parametrize("seed_deviation", [0, 0.05, 0.2])
def test_intervals_cover_the_true_change(seed_deviation):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        chances = 0.5 + rng.uniform(-0.2, 0.2, 64) + rng.normal(0, seed_deviation, (3, 1))
        change = paired_change((rng.random((3, 64)) < chances).astype(float) - (rng.random(64) < 0.4))
        covered += change.low <= 0.1 <= change.high
    assert covered >= 930


def test_failed_unfinished_and_repeated_runs_are_shown_and_not_averaged(tmp_path):
    write_run(tmp_path / "0", final="0000")
    write_run(tmp_path / "1")
    write_run(tmp_path / "2", seed=1, status="failed", error="Boom | <b>")
    write_run(tmp_path / "3", arm="b", status="running")
    results, markdown = report(tmp_path)
    assert results[["seeds", "runs_left_out"]].to_numpy().tolist() == [[1, 2], [0, 1]]
    assert results.loc["a", "accuracy"] == 0.75
    for text in ("0, repeated", r"2, failed: Boom \| \<b\>", "3, unfinished", "one seed"):
        assert text in markdown


def test_runs_that_differ_in_more_than_seed_are_never_pooled(tmp_path):
    write_run(tmp_path / "0")
    write_run(tmp_path / "1", seed=1, lr=0.2)
    write_run(tmp_path / "2", seed=2, data_checksum="xyz")
    assert list(report(tmp_path)[0]["seeds"]) == [1, 1, 1]


def test_a_name_is_never_a_spreadsheet_formula(tmp_path):
    write_run(tmp_path / "0", arm="=1+1")
    assert list(report(tmp_path)[0].index) == ["'=1+1"]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("run.json", '{"format": 99}', "format"),
        ("ledger.jsonl", "{}\n{", "ledger.jsonl line 2"),
        ("run.json", None, "no run"),
    ],
)
def test_an_unreadable_folder_is_named(file, text, message, tmp_path, capsys):
    write_run(tmp_path / "0")
    (tmp_path / "0" / file).unlink()
    if text:
        (tmp_path / "0" / file).write_text(text)
    assert harness("report", tmp_path) == 2
    assert message in capsys.readouterr().err
