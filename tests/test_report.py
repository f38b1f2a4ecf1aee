import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import description, harness, rows, write_jsonl, write_run

from harness.analysis import curves
from harness.analysis.intervals import holm, paired_change
from harness.analysis.load import load
from harness.analysis.reasons import meaning


def report(folder):
    assert harness("report", folder) == 0
    return pd.read_csv(folder / "report/results.csv").set_index("arm"), (folder / "report/results.md").read_text()


def test_changes_are_paired_by_task_and_cover_seeds_and_tasks(tmp_path):
    finals = ["0111" * 25, "1111" * 25, "0110" * 25]
    for seed, final in enumerate(finals):
        write_run(tmp_path / f"{seed}", seed=seed, cold="0011" * 25, final=final)
    results, markdown = report(tmp_path)
    change = paired_change(np.array([list(final) for final in finals], float) - ([0, 0, 1, 1] * 25))
    expected = {"seeds": 3, "cold_accuracy": 0.5, "accuracy": 0.75, "delta": 0.25}
    expected |= {"delta_low": change.low, "delta_high": change.high}
    assert results.loc["a", list(expected)].to_dict() == pytest.approx(expected, abs=1e-5)
    assert "1: 3/3" in markdown
    assert "a never trained on coh (3 of 3 routes: the judge gave no critique)" in markdown
    assert "one seed" not in markdown


def test_a_format_1_folder_still_opens(tmp_path):
    shutil.copytree(Path(__file__).parent / "data/format-1", tmp_path / "run")
    results, markdown = report(tmp_path)
    assert results.loc["buggy", ["seeds", "tasks", "steps"]].tolist() == [1, 4, 1]
    assert "buggy never trained on coh" in markdown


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


def amend_config(run, **sections):
    about = description(run)
    for name, values in sections.items():
        about["config"][name] = about["config"].get(name, {}) | values
    (run / "run.json").write_text(json.dumps(about))


def test_an_arms_own_settings_are_listed_and_stay_out_of_every_name(tmp_path):
    write_run(tmp_path / "0")
    write_run(tmp_path / "1", "tuned", lr=0.3)
    amend_config(tmp_path / "1", arm={"own_settings": ["train.lr"]})
    results, markdown = report(tmp_path)
    assert list(results.index) == ["a", "tuned"]
    assert "tuned has settings of its own: train.lr=0.3." in markdown

    write_run(tmp_path / "2", "tuned", seed=1, lr=0.4)
    amend_config(tmp_path / "2", arm={"own_settings": ["train.lr"]})
    write_run(tmp_path / "3", "b", lr=0.2)
    names = ["a train.lr=0.1", "tuned train.lr=0.3", "tuned train.lr=0.4", "b train.lr=0.2"]
    assert list(report(tmp_path)[0].index) == names


def test_retention_parts_the_trained_domains_from_the_others(tmp_path):
    write_run(tmp_path / "0", cold="x1" * 10, final="11" * 5 + "1x" * 5)
    amend_config(tmp_path / "0", task={"train_domains": ["a"]})
    report(tmp_path)
    table = pd.read_csv(tmp_path / "report/retention.csv").set_index("domains")
    assert table["delta"].to_dict() == {"trained": 1.0, "other": -0.5}
    assert table["tasks"].tolist() == [10, 10]


def test_a_search_is_reported_by_its_final_validation_accuracy(tmp_path):
    write_run(tmp_path / "0", cold="", final="")
    cold = {"step": 0, "split": "validation", "task_id": "000", "grade": "wrong"}
    write_jsonl(tmp_path / "0/evals.jsonl", [cold, *rows(tmp_path / "0", "evals")])
    results, markdown = report(tmp_path)
    assert results.loc["a", "validation_accuracy"] == 1
    assert "100.0% |" in markdown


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


def test_arms_are_compared_by_seed_and_task_and_the_verdict_names_the_winner(tmp_path):
    for seed in range(3):
        write_run(tmp_path / f"a{seed}", "a", seed, "x" * 60 + "1" * 40, "x" * (60 - seed) + "1" * (40 + seed))
        write_run(tmp_path / f"b{seed}", "b", seed, "x" * 60 + "1" * 40, "x" * (30 - seed) + "1" * (70 + seed))
    write_run(tmp_path / "c", "c", data_checksum="other")
    results, markdown = report(tmp_path)
    [pair] = pd.read_csv(tmp_path / "report/comparisons.csv").to_dict("records")
    assert (pair["arm"][0], pair["against"][0], pair["seeds"], pair["delta"]) == ("b", "a", 3, pytest.approx(0.3))
    assert results["p_holm"].tolist() == pytest.approx(holm(results["p"]))
    assert "b data=abc beat the cold model by more than noise" in markdown


def test_a_change_that_only_the_correction_dismisses_is_named(tmp_path):
    write_run(tmp_path / "a", "a", cold="x" * 20, final="1" * 6 + "x" * 14)  # McNemar's p is 2/64
    assert "alone" not in report(tmp_path)[1]
    write_run(tmp_path / "b", "b", cold="x" * 20, final="x" * 20)
    markdown = report(tmp_path)[1]
    assert "No arm beat" in markdown
    assert "a (+30.0) would count as more than noise alone, but not as one of 2 arms" in markdown


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ([[0.0] * 5 + [1.0] * 15, [1.0] * 20], "12"),
        ([[0.0] * 5 + [1.0] * 15, [1.0, 0.0] * 10], "not reached"),
    ],
)
def test_steps_to_90_needs_every_seed_and_more_than_a_lucky_step(rates, expected, tmp_path):
    for seed, own in enumerate(rates):
        write_run(tmp_path / str(seed), seed=seed, rates=own)
    assert str(report(tmp_path)[0].loc["a", "steps_to_90"]) == expected


HALF = {"cold": "x1" * 20, "final": "x1" * 20}
FIGHT = {"gradient": {"share": {"sft": 0.9, "coh": 0.1}, "cosine": {"coh/sft": -0.5}}}


@pytest.mark.parametrize(
    ("runs", "sentence"),
    [
        ([{}, {"arm": "b", "weights": {"sft": 3}, "judge": "Binary"}], "a and b were the same method"),
        ([{"tokens": 3}], "collapsed in length, from 8.0 tokens to 3.0"),
        ([{"text": "Yes."}], "gave one reply, such as “Yes.”, to 100%"),
        ([{"rates": [0.5] * 10, "step_row": lambda n: {"distinct_replies": 4 if n < 5 else 1}}], "lost diversity"),
        ([{"cold": "01x1" * 10, "final": "11x1" * 10}], "All of a's gain came from finishing or formatting answers"),
        (
            [{"cold": "0011" * 10, "final": "111x" * 10}],
            "+50.0 points on tasks where a reply had no readable answer, and -25.0",
        ),
        ([{"cold": "x1" * 20, "final": "1x" * 20}], "a fell on b from 100% to 0%"),
        (
            [{"final": "11x1" * 10}, {"arm": "b", "judge": "Coin", "final": "x111" * 10}],
            "matched by the random control",
        ),
        ([{"judge": "Teacher", "step_row": lambda n: {"judge": {"compared": 8, "agreed": 6}}}], "truth on 25.0%"),
        ([{"step_row": lambda n: FIGHT}], "coh and sft (cosine -0.50)"),
        ([{"step_row": lambda n: FIGHT}], "33% of the requested weight and 90% of the gradient (90% to 90% in 2"),
        ([{"cold": "1" + "x" * 39}], "solves 1 of 40 held-out tasks, which leaves almost no room to fall"),
        ([{"cold": "1" * 40}], "no room to rise"),
        ([{"siblings": ["0", "a-seed1"]}], "Missing, though the sweep asked for them: a-seed1"),
    ],
)
def test_each_diagnosis_is_made_when_the_data_shows_it(runs, sentence, tmp_path):
    for index, run in enumerate(runs):
        write_run(tmp_path / "ill" / str(index), **HALF | run)
    assert sentence in report(tmp_path / "ill")[1]


def test_a_healthy_sweep_gets_no_diagnosis(tmp_path):
    write_run(tmp_path / "well/0", cold="x1x1" * 10, final="11x1" * 10)
    write_run(tmp_path / "well/1", "b", judge="Coin", **HALF)
    notes = [line for line in report(tmp_path / "well")[1].splitlines()[5:] if line.startswith("- ")]
    assert [note for note in notes if not re.search("objective's cell|never trained|greedy|one seed", note)] == []


def amend_evals(run, change):
    write_jsonl(run / "evals.jsonl", [row | change(row) for row in rows(run, "evals")])


def test_findings_go_by_arm_and_by_what_they_explain(tmp_path):
    write_run(tmp_path / "a", "calm", **HALF, weights={"sft": 1})
    write_run(tmp_path / "b", "ill", cold="1" * 40, final="x1" * 20, tokens=2, step_row=lambda n: FIGHT, lr=0.1)
    markdown = report(tmp_path)[1]
    order = ["ill never trained", "ill's held-out replies collapsed", "ill fell on a", "of the gradient", "cosine"]
    assert sorted(order, key=markdown.index) == order
    assert pd.read_csv(tmp_path / "report/drops.csv").iloc[0][["objective", "share"]].tolist() == ["coh", 1]


def test_every_reason_in_the_manual_has_words():
    manual = (Path(__file__).parents[1] / "docs/method.md").read_text().partition("| Reason |")[2].partition("\n\n")[0]
    reasons = {name for line in manual.splitlines()[2:] for name in re.findall(r"`(\w+)`", line.split("|")[1])}
    assert {reason for reason in reasons if meaning(reason) == reason.replace("_", " ")} == {"zero_weight"}


def test_the_page_says_why_a_gradient_was_not_measured(tmp_path):
    write_run(tmp_path / "a")
    for every, why in ((30, "No run has trained long enough"), (0, "since train.gradient_shares_every is 0")):
        amend_config(tmp_path / "a", train={"gradient_shares_every": every})
        report(tmp_path)
        assert why in (tmp_path / "report/index.html").read_text()


def test_the_table_for_a_paper_has_the_tasks_and_the_spread_over_seeds(tmp_path):
    for seed, final in enumerate(("1xxx", "11xx")):
        write_run(tmp_path / str(seed), seed=seed, cold="111x" * 10, final=final * 10)
    report(tmp_path)
    assert r"a & 2 & 40 & 75.0\% & 37.5\% $\pm$ 17.7 & $-$37.5" in (tmp_path / "report/results.tex").read_text()


def test_a_long_curve_is_cut_to_means_of_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "_MOST_POINTS", 1)
    write_run(tmp_path / "a", rates=[n / 3e6 for n in range(101)])
    data = curves.curve_data(load(tmp_path))
    axis, values = data["runs"][0]["curves"]["correct_rate"]
    assert data["steps"][axis] == [*range(2, 100, 3), 100.5]
    assert (values[0], values[-1], data["thinned_to"]) == (3.3333e-7, 3.3167e-5, 50)


def test_harm_is_named_as_harm(tmp_path):
    write_run(tmp_path / "a", "a", cold="1" * 40, final="x" * 20 + "1" * 20)
    assert "a did harm: it fell below the cold model by more than noise" in report(tmp_path)[1]
    write_run(tmp_path / "b", "b", cold="1" * 40, final="1" * 40)
    assert "No arm beat the cold model, and a did harm" in report(tmp_path)[1]


@pytest.mark.parametrize(("constant", "explains"), [(0.7, True), (0.3, False)])
def test_the_verdict_says_when_a_constant_reply_explains_a_gain(constant, explains, tmp_path):
    reply = {"text": "yes", "accuracy": constant}
    write_run(tmp_path / "a", cold="x" * 40, final="1" * 30 + "x" * 10, constant_reply=reply)
    results, markdown = report(tmp_path)
    assert results.loc["a", "constant_accuracy"] == constant
    assert ("The constant reply “yes” scores" in markdown) == explains


def test_the_verdict_says_when_cut_off_replies_explain_a_gain(tmp_path):
    write_run(tmp_path / "a", cold="0" * 30 + "1" * 10, final="1" * 40)
    amend_evals(tmp_path / "a", lambda row: {"truncated": row["grade"] == "ambiguous"})
    results, markdown = report(tmp_path)
    assert results.loc["a", ["cold_cut_off", "cut_off"]].tolist() == [0.75, 0]
    assert "Most of the gain of a is on tasks where the cold reply was cut off" in markdown


def test_a_prompt_that_was_scored_many_times_counts_once(tmp_path):
    write_run(tmp_path / "a", cold="x" * 200, final="1" * 200)
    amend_evals(tmp_path / "a", lambda row: {"prompt": str(int(row["task_id"]) % 4), "text": "same"})
    results, markdown = report(tmp_path)
    assert results.loc["a", ["tasks", "p"]].tolist() == [4, 0.125]
    assert "a did not beat" in markdown


def test_several_folders_and_a_run_in_progress(tmp_path):
    write_run(tmp_path / "x/0")
    write_run(tmp_path / "y/0", seed=1)
    write_run(tmp_path / "y/1", "b", status="running")
    with (tmp_path / "y/1/ledger.jsonl").open("a") as file:
        file.write('{"objective": "s')
    assert harness("report", tmp_path / "x", tmp_path / "y", "--out", tmp_path / "both") == 0
    assert pd.read_csv(tmp_path / "both/results.csv")["seeds"].tolist() == [2, 0]
    assert "b never trained on coh" in (tmp_path / "both/results.md").read_text()
    assert load(tmp_path / "x").table("evals")["task_id"].tolist()[:2] == ["000", "001"]


def test_names_stay_text_in_latex(tmp_path):
    write_run(tmp_path / "0", arm=r"a_b&\input{x}%")
    report(tmp_path)
    assert r"a\_b\&\textbackslash{}input\{x\}\% &" in (tmp_path / "report/results.tex").read_text()


@pytest.mark.parametrize(
    "script", sorted((Path(__file__).parents[1] / "analysis/scripts").glob("[a-z]*.py")), ids=lambda path: path.stem
)
def test_each_script_runs(script, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["script", str(Path(__file__).parent / "data/format-1")])
    runpy.run_path(str(script))
    assert "buggy" in capsys.readouterr().out
