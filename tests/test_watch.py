"""The live table, `harness watch`, `harness stop` and the closing table."""

import json
import os
import pty
import re
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from support import (
    HANG_SECONDS,
    HashedTasks,
    adapter_of,
    description,
    harness,
    harness_process,
    quick,
    relative_error,
    rows,
    wait_until,
    write_run,
)

from harness.commands import watch
from harness.commands.board import Board
from harness.runs.glance import Observer


@dataclass(kw_only=True)
class StoppingTasks(HashedTasks):
    """Asks for a run to stop during its second step, as another shell would."""

    def verify(self, responses):
        run = Path(os.environ.get("RUN_TO_STOP", ""))
        if (run / "steps.jsonl").exists() and len(rows(run, "steps")) == 1:
            watch.stop([run], undo=False)
        return super().verify(responses)


def sweep(llama, out):
    return [
        "run",
        "-m",
        *quick(llama, out),
        "task._target_=test_watch.StoppingTasks",
        "arm=grpo",
        "seed=0,1",
        "train.steps=5",
    ]


def test_a_stopped_run_keeps_its_adapter_is_not_counted_and_can_go_on(llama, tmp_path, monkeypatch, capsys):
    out = tmp_path / "stopped"
    run = out / "grpo-seed0"
    monkeypatch.setenv("RUN_TO_STOP", str(run))
    assert harness(*sweep(llama, out)) == 0
    said = capsys.readouterr()
    assert "grpo (1 stopped, 1 finished): step 2-5/5, correct" in said.err
    assert "Left out: grpo-seed0, stopped at step 2" in said.out
    assert (description(run)["status"], len(rows(run, "steps")), adapter_of(run).abs().sum() > 0) == (
        "stopped",
        2,
        True,
    )
    assert pd.read_csv(out / "report/results.csv")[["seeds", "steps"]].to_numpy().tolist() == [[1, 5]]

    monkeypatch.delenv("RUN_TO_STOP")
    assert harness(*sweep(llama, out)) == 0
    assert len(rows(run, "steps")) == 2
    assert harness("stop", "--undo", run) == 0
    assert harness(*sweep(llama, out)) == harness(*sweep(llama, tmp_path / "calm")) == 0
    calm = tmp_path / "calm/grpo-seed0"
    assert [rows(run, table) for table in ("ledger", "evals")] == [rows(calm, table) for table in ("ledger", "evals")]
    assert relative_error(adapter_of(run), adapter_of(calm)) < 1e-3


def test_stop_says_what_it_cannot_stop(tmp_path, capsys):
    write_run(tmp_path / "a-seed0")
    for path, message in ((tmp_path, "It holds a-seed0"), (tmp_path / "a-seed0", "finished already")):
        assert harness("stop", path) == 2
        assert message in capsys.readouterr().err


def test_the_table_has_each_arms_recent_figures(tmp_path, capsys):
    routes = {"submitted": {"sft": 3}, "dropped": {"coh/no_critique": 1, "kl/zero_weight": 9}}
    for seed, rate in enumerate((0.2, 0.4)):
        rates = [0.9] * 3000 + [rate] * 10
        write_run(tmp_path / f"a{seed}", "a", seed, rates=rates, step_row=lambda _: routes, status="running")
    write_run(tmp_path / "b", "[red]b", status="failed", error="Boom\x1b[2J", warnings=["nothing was trained"])
    with (tmp_path / "a0/steps.jsonl").open("a") as file:
        file.write('{"step": 30')
    assert harness("watch", tmp_path, "--once") == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1] == "a 2 running 3010/? 30% 100% 25% coh/no_critique -"
    assert lines[2].startswith("[red]b 1 failed")
    assert lines[3:] == ["! b: nothing was trained", "! b: failed: Boom?[2J"]


def test_an_observer_follows_a_table_that_grows_and_is_cut_back(tmp_path):
    write_run(tmp_path / "a")
    evals = tmp_path / "a/evals.jsonl"
    observer = Observer(tmp_path / "a")
    grades = enumerate(["wrong", "wrong", "correct", "wrong", "correct", "correct"])
    whole = "".join(json.dumps({"step": n // 2, "split": "validation", "grade": grade}) + "\n" for n, grade in grades)
    for size, expected in ((len(whole) * 3 // 4, 0.5), (len(whole), 1.0), (len(whole) * 3 // 4, 0.5)):
        evals.write_text(whole[:size])
        assert observer.glance().validation == (0, expected)


def test_watch_keeps_the_report_fresh_and_ends_with_the_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_POLL_SECONDS", 0.01)
    write_run(tmp_path / "a", status="running")
    page = tmp_path / "report/index.html"
    watcher = threading.Thread(
        target=watch.watch, args=(tmp_path,), kwargs={"once": False, "report": True}, daemon=True
    )
    watcher.start()
    wait_until(page.exists)
    assert '"is_live":true' in page.read_text() and watcher.is_alive()
    (tmp_path / "next.json").write_text(json.dumps(description(tmp_path / "a") | {"status": "finished"}))
    (tmp_path / "next.json").replace(tmp_path / "a/run.json")
    watcher.join(60)
    assert '"is_live":false' in page.read_text()
    assert pd.read_csv(tmp_path / "report/results.csv")["seeds"].tolist() == [1]


def test_a_terminal_gets_a_table_that_is_redrawn(tmp_path):
    write_run(tmp_path / "a", status="running")
    ours, theirs = pty.openpty()
    process = harness_process("watch", tmp_path, stderr=theirs, stdout=subprocess.DEVNULL, env={"TERM": "xterm"})
    seen = b""
    while b"\x1b[2K" not in seen.partition(b"1 running")[2]:
        seen += os.read(ours, 4096)
    process.terminate()
    assert process.wait(HANG_SECONDS) == 143
    assert re.search(rb"arm +runs +step +correct +validation +dropped +warnings", seen)


def test_the_closing_table_fits_and_has_no_escapes(tmp_path, capsys):
    weights = {f"objective_{n}": 1 for n in range(9)} | {"sft": 1}
    for seed in range(2):
        write_run(tmp_path / f"a{seed}", "a|*b*" + "_long" * 30, seed, "x1" * 20, "11" * 20, weights=weights)
    write_run(tmp_path / "b", "b", status="failed", error="a < b | c")
    assert harness("report", tmp_path) == 0
    said = capsys.readouterr().out
    assert max(map(len, said.splitlines())) <= 100
    assert "\\" not in said and "…" not in said
    assert "a|*b*" in said and "a < b | c" in said and "+50.0 [" in said


def test_only_a_watcher_takes_a_long_silence_for_a_warning(tmp_path):
    write_run(tmp_path / "a", status="running")
    for file in (tmp_path / "a").iterdir():
        os.utime(file, (time.time() - 700,) * 2)
    assert "nothing was written for 10 minutes" in Board(lambda: [tmp_path / "a"]).table(100)
    assert "nothing was written" not in Board(lambda: [tmp_path / "a"], trains_here=True).table(100)
