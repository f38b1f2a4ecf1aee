"""The W&B mirror, through the real SDK. Offline files are read back with W&B's own reader."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb
from support import description, harness, quick, rows

SECRET = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture(autouse=True)
def _fresh_sdk():
    yield
    wandb.teardown()


def records(out, name):
    """The offline file of the run `name`, by type of record."""
    [folder] = (out / "wandb").glob(f"offline-run-*-{description(out / name)['wandb']['id']}")
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(folder)]
    found = {}
    for record in map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines()):
        found.setdefault(record["type"], []).append(record.get(record["type"]))
    return found


def table_rows(found, name, out):
    entries = [entry for artifact in found["artifact"] for entry in artifact["manifest"]["contents"]]
    assert all(Path(entry["local_path"]).is_relative_to(out) for entry in entries)
    tables = [json.loads(Path(e["local_path"]).read_bytes()) for e in entries if e["path"].startswith(f"tables/{name}")]
    return [dict(zip(table["columns"], row, strict=True)) for table in tables for row in table["data"]]


def test_without_a_login_each_run_is_mirrored_offline_and_whole(llama, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(wandb.Table, "MAX_ROWS", 40)
    monkeypatch.setenv("WANDB_PROJECT", "from-environment")
    assert harness("run", "-m", *quick(llama, tmp_path), "arm=default,buggy", "wandb.mode=null") == 0
    assert f"wandb sync {tmp_path}/wandb/offline-run-*" in capsys.readouterr().err
    for arm in ("default", "buggy"):
        run, found = tmp_path / f"{arm}-seed0", records(tmp_path, f"{arm}-seed0")
        [about] = found["run"]
        assert (about["display_name"], about["run_group"], about["project"]) == (
            run.name,
            tmp_path.name,
            "from-environment",
        )
        assert about["config"]["update"]["arm"] == description(run)["config"]["arm"]
        history = [record["item"] for record in found["history"]]
        curve = [
            (item["step"], item["correct_rate"], item["submitted/coh"]) for item in history if "correct_rate" in item
        ]
        assert curve == [(s["step"], s["correct_rate"], s["submitted"].get("coh", 0)) for s in rows(run, "steps")]
        assert [item["step"] for item in history if "heldout/accuracy" in item] == [0, 3]
        entries = [entry for spec in rows(run, "specs") for entry in spec["entries"]]
        assert len(entries) > 40
        assert [json.loads(row["target"]) for row in table_rows(found, "specs", tmp_path)] == [
            e["target"] for e in entries
        ]
        dropped = [row["reason"] for row in rows(run, "ledger") if row["status"] == "dropped"]
        assert [row["reason"] for row in table_rows(found, "drops", tmp_path)] == dropped
        assert not found["exit"][0].get("exit_code")


def test_a_crashed_run_is_not_shown_as_finished(llama, tmp_path):
    crash = ["task._target_=support.ScriptedTasks", "+task.raise_at=2", "eval.limit=0", "wandb.mode=offline"]
    with pytest.raises(RuntimeError):
        harness("run", *quick(llama, tmp_path), *crash)
    assert records(tmp_path, "default-seed0")["exit"][0]["exit_code"] == 1


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log", "wandb.Table"])
def test_a_wandb_failure_never_costs_a_run(broken, llama, tmp_path, monkeypatch):
    monkeypatch.setattr(broken, None)
    assert harness("run", *quick(llama, tmp_path), "wandb.mode=offline") == 0
    about = description(tmp_path / "default-seed0")
    assert (about["status"], about["steps"]) == ("finished", 3)
    assert any(note.startswith("W&B failed") for note in about["notes"])


def test_wandbs_own_switch_turns_it_off(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert harness("run", *quick(llama, tmp_path), "wandb.mode=null") == 0
    assert not (tmp_path / "wandb").exists()


def test_a_login_goes_online_and_a_refusal_falls_back_without_leaking_the_key(llama, tmp_path, monkeypatch, capfd):
    asked = []

    class Refuses(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            asked.append(self.path)
            self.send_error(401)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuses) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", SECRET)
        assert harness("run", "-m", *quick(llama, tmp_path), "seed=0,1", "wandb.mode=null") == 0
        wandb.teardown()
        server.shutdown()
    assert "/graphql" in asked
    for seed in (0, 1):
        about = description(tmp_path / f"default-seed{seed}")
        assert (about["status"], about["wandb"]["mode"]) == ("finished", "offline")
        assert any("W&B is offline" in note and "not logged in" not in note for note in about["notes"])
    assert SECRET not in "".join(capfd.readouterr())
    assert [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []
