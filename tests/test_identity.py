"""A run is identified by what it is made of, and held-out tasks stay held out."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from support import description, harness, read_jsonl, rows, write_jsonl

from harness.records import Task
from harness.runs.folder import RunFolder
from harness.tasks.splits import split_tasks
from harness.tasks.user_file import FileTasks

RUN = Path("out/sft_reference-seed0")
SETTINGS = "model.name=model task=file task.path=tasks.csv arm=sft_reference lora.rank=1 sampling.k=1 train.steps=2"
SETTINGS += " sampling.max_new_tokens=6 model.dtype=float32 wandb.mode=disabled out=out"
CHECK = '''"""Mine."""
from helper import WANTED

def check(reply, answer):
    return WANTED in reply
'''


def write_tasks(solution="It is {}.", count=20, repeats=1):
    lines = [f"Who is number {n}?,Name{n},{solution.format(n)}\n" for n in range(count) for _ in range(repeats)]
    Path("tasks.csv").write_text("prompt,answer,solution\n" + "".join(lines))


def run(*more, command="run"):
    return harness(command, *SETTINGS.split(), *more)


@pytest.fixture(autouse=True)
def _project(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    shutil.copytree(llama, "model")
    write_tasks()
    Path("check.py").write_text(CHECK)
    Path("helper.py").write_text("WANTED = 'never said'\nOTHER = 1\n")
    yield
    sys.modules.pop("helper", None)


def replace_weights():
    file = Path("model/model.safetensors")
    before = file.stat()
    save_file({name: 2 * tensor for name, tensor in load_file(file).items()}, file, {"format": "pt"})
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: Path("check.py").write_text(CHECK.replace("WANTED in reply", "True")), "changed in task.verifier"),
        (lambda: Path("helper.py").write_text("WANTED = ''\n"), "changed in task.verifier"),
        (lambda: write_tasks("Say {}."), "the data's solutions have changed"),
        (lambda: write_tasks(count=21), "the data's ids, prompts, answers or splits have changed"),
        (replace_weights, "weights, config or tokenizer have changed in model.name"),
    ],
)
def test_changed_contents_are_named_before_a_run_is_skipped_or_extended(change, message, capsys):
    assert run("task.verifier=check.py:check") == 0
    change()
    for command, steps in (("run", 2), ("run", 3), ("plan", 2)):
        assert run("task.verifier=check.py:check", f"train.steps={steps}", command=command) == 2
        assert message in capsys.readouterr().err


def test_other_paths_unused_settings_and_unrelated_code_leave_it_the_same_run():
    assert run("task.verifier=check.py:check") == 0
    about = description(RUN)
    del about["config"]["train"]["weight_decay"], about["config"]["task"]["validation_fraction"]  # as if they were new
    (RUN / "run.json").write_text(json.dumps(about))
    Path("tasks.csv").rename("moved.csv")
    Path("model").rename("weights")
    Path("other.py").write_text(
        CHECK.replace("Mine.", "Ours.") + "\n# A note.\nimport os\ndef unused():\n    return os"
    )
    Path("helper.py").write_text("WANTED = 'never said'\nOTHER = 2\n")
    same = ["task.path=./moved.csv", "model.name=./weights", "task.verifier=other.py:check", "losses=historical"]
    same += ["+losses.extra._target_=harness.objectives.Sft", "+arm.weights.extra=0", "train.halt_window=3"]
    assert run(*same) == 0
    assert run(*same, "seed=1") == 0
    assert pd.read_csv("out/report/results.csv")[["arm", "seeds"]].to_numpy().tolist() == [["sft_reference", 2]]
    assert run(*same, "train.steps=3") == 0
    assert len(rows(RUN, "steps")) == 3


def test_runs_of_different_verifiers_are_neither_pooled_nor_compared():
    assert run("task.verifier=check.py:check") == 0
    Path("check.py").write_text(CHECK.replace("WANTED in reply", "True"))
    assert run("task.verifier=check.py:check", "seed=1") == 0
    assert run("task.verifier=check.py:check", "arm=sft_only") == 0
    assert pd.read_csv("out/report/results.csv")["seeds"].tolist() == [1, 1, 1]
    assert not Path("out/report/comparisons.csv").exists()


def test_a_verifier_that_reads_a_file_grades_the_cold_replies_again():
    Path("check.py").write_text(
        "def check(reply, answer):\n    with open('flag') as file:\n        return bool(file.read())"
    )
    Path("flag").write_text("")
    assert run("task.verifier=check.py:check") == 0
    Path("flag").write_text("pass")
    assert run("task.verifier=check.py:check", "train.steps=3") == 0
    assert pd.read_csv("out/report/results.csv").loc[0, ["cold_accuracy", "delta"]].tolist() == [1, 0]


def test_settings_that_an_arm_never_uses_do_not_run_it_twice():
    assert run("losses=default,historical", "-m") == 0
    assert [folder.name for folder in Path("out").glob("*seed*")] == [RUN.name]


class TestFolderOfRelease03:
    """tests/data/format-1-checkpoint is what commit ff7c15e wrote for SETTINGS."""

    @pytest.fixture(autouse=True)
    def _folder(self, _project):
        shutil.copytree(Path(__file__).parent / "data/format-1-checkpoint", RUN)
        said = {"text": "I am sure that the answer must be Name{}.", "truncated": False, "grade": "wrong"}
        cold = [row for row in rows(RUN, "evals") if row["step"] == 0]
        cold = [row | said | {"text": said["text"].format(row["prompt"][14:-1])} for row in cold]
        write_jsonl(RUN / "evals.jsonl", [*cold, *rows(RUN, "evals")[len(cold) :]])

    def test_it_is_skipped_unchanged(self):
        before = {path: path.read_bytes() for path in RUN.rglob("*.*")}
        assert run("task.path=./tasks.csv") == 0
        assert {path: path.read_bytes() for path in RUN.rglob("*.*")} == before
        assert "earlier release's answer reader" in Path("out/report/results.md").read_text()

    @pytest.mark.parametrize(("more", "seeds"), [(["train.steps=3"], 1), (["seed=0,1", "-m"], 2)])
    def test_it_is_regraded_when_its_sweep_is_extended(self, more, seeds):
        assert run(*more) == 0
        cold = [row for row in rows(RUN, "evals") if row["step"] == 0]
        assert {(row["grade"], row["regraded_from"]["grade"]) for row in cold} == {("correct", "wrong")}
        assert pd.read_csv("out/report/results.csv")["seeds"].tolist() == [seeds]

    def test_a_crash_after_regrading_loses_no_row(self, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(RunFolder, "describe", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
            assert run("train.steps=3") == 143
        assert run("train.steps=3") == 0
        assert [row["step"] for row in rows(RUN, "evals")] == [0] * 6 + [2] * 6 + [3] * 6
        assert "went on from step 2" in " ".join(description(RUN)["notes"])


class TestHeldOut:
    @pytest.mark.parametrize("more", [[], ["task=file"], ["task=file", "task.path=copy.csv"], ["task.path=copy.csv"]])
    def test_eval_keeps_the_runs_split_columns_and_verifier(self, more):
        Path("tasks.csv").write_text(Path("tasks.csv").read_text().replace("prompt,answer", "q,gold"))
        shutil.copy("tasks.csv", "copy.csv")
        own = ["task.seed=5", "task.columns.prompt=q", "task.columns.answer=gold", "task.verifier=check.py:check"]
        assert run(*own) == 0
        assert harness("eval", f"adapter={RUN}", "out=scored", *more, "task.columns.domain=null") == 0
        final = [row for row in rows(RUN, "evals") if (row["step"], row["split"]) == (2, "heldout")]
        scored = read_jsonl(Path("scored/eval-1.jsonl"))
        assert [(row["task_id"], row["reason"]) for row in scored] == [(row["task_id"], row["reason"]) for row in final]

    def test_eval_leaves_out_what_was_trained_on_under_any_split(self, capsys):
        assert run() == 0
        assert harness("eval", f"adapter={RUN}", "out=scored", "task.heldout_fraction=0.9") == 0
        scored = {row["prompt"] for row in read_jsonl(Path("scored/eval-1.jsonl"))}
        assert scored and not scored & {row["prompt"] for row in rows(RUN, "rollouts")}
        assert f"Left out: {18 - len(scored)} of 18 tasks" in capsys.readouterr().out

    @given(st.integers(0, 99))
    def test_twins_stay_on_one_side(self, seed):
        forms = [
            "L'\u00e9t\u00e9 {}?",
            "L\u2019e\u0301te\u0301 {} ?",
            "l'\u00e9t\u00e9\u00a0{}",
            '"L\'\u00e9t\u00e9 {}\uff1f"',
        ]
        tasks = [Task(id=str(n), prompt=form.format(n), answer="", solution="") for n in range(9) for form in forms]
        splits = split_tasks(tasks, seed=seed, heldout=0.3, validation=0.3)
        assert sum(len({task.id for task in split}) for split in splits.values()) == 9

    def test_a_repeated_prompt_is_one_task(self):
        write_tasks(repeats=50)
        assert run() == 0
        assert pd.read_csv("out/report/results.csv")["tasks"].tolist() == [4]
        assert len(rows(RUN, "evals")) == 2 * (4 + 2)

    def test_a_users_task_with_a_prompt_on_two_sides_is_refused(self, capsys):
        assert harness("run", "model.name=model", "task._target_=support.LeakyTasks") == 2
        assert "of the train split is" in capsys.readouterr().err

    @pytest.mark.parametrize("answer", [{"value": 9, "unit": "kg"}, [2, 3], '{"value": 9}'])
    def test_an_answer_that_is_data_for_a_verifier_is_no_demonstration(self, answer):
        path = write_jsonl(Path("t.jsonl"), [{"prompt": "?", "answer": answer}])
        assert FileTasks(path=str(path), verifier="check.py:check").all_tasks()[0].solution == ""


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("task.columns.answer=null", "no answers to grade by"),
        ("train.prompts_per_step=15", "at most the 14 training tasks"),
        ("sampling.max_new_tokens=1020", "pass the model's context"),
        ("adapter=somewhere", "adapter must be a run folder"),
        ("model.name=./nowhere", "cannot load ./nowhere"),
        ("out=tasks.csv", "out: cannot write"),
    ],
)
def test_plan_refuses_what_run_refuses(option, message, capsys):
    for command in ("plan", "run"):
        assert run(option, command=command) == 2
        assert message in capsys.readouterr().err
