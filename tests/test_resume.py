"""A sweep that is stopped and started again ends as if it never had been, and one run's failure stays its own."""

import errno
import io
import json
import shutil
import signal
import subprocess
import time
from contextlib import redirect_stderr
from random import Random

import pytest
from support import description, harness, needs_repeatable_training, quick, rows, wait_until
from warm import warm_harness_process

from harness.runs.folder import RunFolder, locked
from harness.training import checkpoints
from harness.training.run import Run

RUNS = [f"{arm}-seed{seed}" for arm in ("default", "grpo") for seed in (0, 1)]


def sweep(llama, out, *more):
    options = ["arm=default,grpo", "seed=0,1", "train.steps=12", "train.checkpoint_every=2", "eval.every=5"]
    options += ["train.prompts_per_step=1", "eval.limit=4"]
    return ["run", "-m", *quick(llama, out), *options, "model.dtype=auto", "train.gradient_shares_every=4", *more]


def outcome(out):
    """Everything but times."""
    found = {"table": (out / "report/results.csv").read_bytes()}
    for run in RUNS:
        for name in (
            "adapter/adapter_model.safetensors",
            *(f"{t}.jsonl" for t in ("ledger", "rollouts", "specs", "evals")),
        ):
            found[run, name] = (out / run / name).read_bytes()
        found[run] = [row | {"seconds": 0, "time": 0} for row in rows(out / run, "steps")]
    return found


def steps_done(out):
    return len(list(RunFolder(out / RUNS[0]).rows("steps")))


def read_until(stream, word):
    said = ""
    while not said.endswith(word):
        character = stream.read(1)
        assert character, said
        said += character


@pytest.fixture(scope="module")
def calm(llama, tmp_path_factory):
    out = tmp_path_factory.mktemp("calm")
    assert harness(*sweep(llama, out)) == 0
    return out


@needs_repeatable_training
def test_kill_9_ctrl_c_and_sigterm_at_random_moments(calm, llama, tmp_path):
    rng = Random(0)
    stops = [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143)]
    for number, (stop, status) in enumerate(stops):
        process = warm_harness_process(*sweep(llama, tmp_path), stderr=subprocess.PIPE)
        read_until(process.stderr, "Training")
        wait_until(lambda number=number: steps_done(tmp_path) > 2 * number)
        time.sleep(rng.uniform(0, 0.05))
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == status
    assert description(tmp_path / RUNS[0])["error"] == "interrupted"
    assert harness(*sweep(llama, tmp_path)) == 0
    assert outcome(tmp_path) == outcome(calm)
    assert "went on from step" in (note := description(tmp_path / RUNS[0])["notes"][-1]) and "step 0" not in note


class Crash(BaseException):
    pass


@pytest.mark.parametrize(
    ("owner", "name", "call"),
    [
        (RunFolder, "begin", 3),
        (checkpoints, "write", 2),
        (checkpoints, "write", 11),
        (checkpoints, "keep_only", 14),
        (checkpoints, "write", 23),
        (Run, "finish", 3),
    ],
)
@needs_repeatable_training
def test_a_crash_between_two_runs_of_a_pack(owner, name, call, calm, llama, tmp_path):
    real, calls = getattr(owner, name), []

    def crashing(*arguments, **options):
        calls.append(1)
        if len(calls) == call:
            raise Crash
        return real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, crashing)
        with pytest.raises(Crash):
            harness(*sweep(llama, tmp_path))
    assert harness(*sweep(llama, tmp_path)) == 0
    assert outcome(tmp_path) == outcome(calm)


@pytest.fixture(scope="module")
def disk_filled(llama, tmp_path_factory):
    """A sweep that ran out of room in the middle of a line, and what it said."""
    out = tmp_path_factory.mktemp("full")
    append = RunFolder.append

    def filling_up(self, table, new_rows):
        if (self.path.name, table, steps_done(out)) == (RUNS[1], "ledger", 7):
            with (self.path / "ledger.jsonl").open("a") as file:
                file.write('{"step": 7, "task')
            raise OSError(errno.ENOSPC, "No space left on device")
        append(self, table, new_rows)

    with pytest.MonkeyPatch.context() as patch, redirect_stderr(io.StringIO()) as said:
        patch.setattr(RunFolder, "append", filling_up)
        assert harness(*sweep(llama, out)) == 2
    return out, said.getvalue()


@pytest.mark.parametrize("damage", ["none", "cut a saved row", "cut the checkpoint"])
@needs_repeatable_training
def test_a_full_disk_is_one_message_and_a_torn_line_is_mended(damage, disk_filled, calm, llama, tmp_path):
    out, said = disk_filled
    assert "No space left on device" in said.splitlines()[-1]
    shutil.copytree(out, tmp_path, dirs_exist_ok=True)
    assert harness("report", tmp_path) == 0
    if damage != "none":
        file = tmp_path / RUNS[3] / ("steps.jsonl" if "row" in damage else "checkpoint-6.safetensors")
        file.write_bytes(file.read_bytes()[:-9])
    assert harness(*sweep(llama, tmp_path)) == 0
    assert outcome(tmp_path) == outcome(calm)


def test_finished_runs_are_skipped_and_added_ones_run_alone(calm, llama, tmp_path):
    shutil.copytree(calm, out := tmp_path / "moved")
    before = {path: path.stat().st_mtime_ns for run in RUNS for path in (out / run).rglob("*")}
    assert harness(*sweep(llama, out, "seed=0,1,2")) == 0
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert rows(out / "grpo-seed2", "steps")[0]["pack_size"] == 2


@needs_repeatable_training
def test_raising_the_steps_extends_a_run(llama, tmp_path):
    """In bfloat16, which the other tests use only where the machine does not have to emulate it."""
    longer, calm = tmp_path / "longer", tmp_path / "calm"
    for out, steps in ((longer, 3), (longer, 5), (calm, 5)):
        assert harness(*sweep(llama, out, "model.dtype=bfloat16", f"train.steps={steps}", "eval.every=2")) == 0
    extended, whole = outcome(longer), outcome(calm)
    for run in RUNS:  # the shorter run's final scores stay
        assert [row for row in rows(longer / run, "evals") if row["step"] != 3] == rows(calm / run, "evals")
        del extended[run, "evals.jsonl"], whole[run, "evals.jsonl"]
    assert extended == whole


def test_a_run_is_found_again_whatever_else_is_swept(llama, tmp_path):
    assert harness("run", "-m", *quick(llama, tmp_path), "train.lr=0.1,0.2") == 0
    assert harness("run", *quick(llama, tmp_path), "train.lr=0.2") == 0
    assert len(list(tmp_path.glob("*/run.json"))) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["train.lr=0.5", "sampling.k=2"], "sampling.k is 4 there and 2 here; train.lr is 0.01 there and 0.5 here"),
        (["train.steps=11"], "train.steps is 12 there and 11 here"),
    ],
)
def test_a_changed_config_is_refused_with_its_keys(change, message, calm, llama, capsys):
    before = outcome(calm)
    assert harness(*sweep(llama, calm, *change)) == 2
    assert message in capsys.readouterr().err
    assert outcome(calm) == before


def test_changed_data_is_refused(calm, llama, tmp_path, capsys):
    shutil.copytree(calm, out := tmp_path / "copy")
    (out / RUNS[0] / "run.json").write_text(json.dumps(description(out / RUNS[0]) | {"data_checksum": "other"}))
    assert harness(*sweep(llama, out, "train.steps=13")) == 2
    assert "the data's ids, prompts, answers or splits have changed" in capsys.readouterr().err


def test_two_processes_cannot_write_one_run(llama, tmp_path, capsys):
    with locked(tmp_path / RUNS[2]):
        assert harness(*sweep(llama, tmp_path)) == 2
    assert "another process is writing" in capsys.readouterr().err
    assert list(tmp_path.glob("*/run.json")) == []


def test_a_folder_that_cannot_be_written_or_is_someone_elses_is_refused(llama, tmp_path, capsys):
    (tmp_path / "default-seed0").mkdir()
    (tmp_path / "default-seed0/notes.txt").touch()
    assert harness("run", *quick(llama, tmp_path)) == 2
    assert harness("run", "-m", *quick(llama, tmp_path / "default-seed0/notes.txt/x")) == 2
    first, second = capsys.readouterr().err.splitlines()
    assert ("is no run folder" in first, "out: cannot write in" in second) == (True, True)


@pytest.fixture(scope="module")
def alone(llama, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    assert harness("run", *quick(llama, out), "arm=sft_only") == 0
    return out / "sft_only-seed0"


@pytest.mark.parametrize("launcher", ["pack", "basic"])
@pytest.mark.parametrize(
    ("swept", "error"),
    [
        ("arm.weights.sft=1e300,1", "not finite at step 1"),
        ("judge._target_=support.RaisingJudge,harness.judges.Verifier", "KeyError: 'a bad judge'"),
        ("losses.sft._target_=support.BreaksAtStepTwo,harness.objectives.Sft", "ZeroDivisionError: a bad loss"),
    ],
)
def test_one_runs_failure_stays_its_own(swept, error, launcher, alone, llama, tmp_path, capsys):
    assert (
        harness("run", "-m", *quick(llama, tmp_path / "both"), "arm=sft_only", swept, f"hydra/launcher={launcher}") == 1
    )
    assert error in capsys.readouterr().err.splitlines()[-1]
    by_status = {description(run.parent)["status"]: run.parent for run in (tmp_path / "both").glob("*/run.json")}
    assert error in description(by_status["failed"])["error"]
    assert rows(by_status["finished"], "rollouts") == rows(alone, "rollouts")
