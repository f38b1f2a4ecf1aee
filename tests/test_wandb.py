"""The W&B mirror, through the real SDK. Offline files are read back with W&B's own reader."""

import gzip
import json
import re
import subprocess
import sys
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb
from support import description, harness, harness_process, loopback_server, quick, rows

from harness.commands.dashboard import build_workspace
from harness.commands.sync import run_folders
from harness.runs import mirror

SECRET = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture(autouse=True)
def _fresh_sdk():
    wandb.teardown()
    yield
    wandb.teardown()


def records(out, name):
    """The offline file of the run `name`, by type of record."""
    [folder] = (out / "wandb").glob(f"offline-run-*-{description(out / name)['wandb']['id']}")
    return records_in(folder)


@cache
def records_in(folder):
    """Of a run that has finished. W&B's reader takes most of a second to start."""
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
    assert harness("run", *quick(llama, tmp_path), *crash) == 1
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


def history_of(found):
    return [{key: value for key, value in each["item"].items() if key[0] != "_"} for each in found["history"]]


@pytest.fixture
def synced(llama, tmp_path):
    """A sweep that ran with no W&B, and was then moved and synced twice."""
    options = [*quick(llama, tmp_path / "there"), "arm=default,buggy,ttrl", "train.gradient_shares_every=2"]
    assert harness("run", "-m", *options) == 0
    out = (tmp_path / "there").rename(tmp_path / "here")
    assert harness("sync", out, "--offline") == harness("sync", out, "--offline") == 0
    return out


def test_sync_rebuilds_each_run_once_and_every_panel_has_data(synced):
    folders = list((synced / "wandb").glob("offline-run-*"))
    assert len(folders) == 4
    logged = [history_of(records_in(folder)) for folder in folders]
    assert [row["step"] for row in history_of(records(synced, "buggy-seed0"))] == [0, 1, 2, 3]
    [results] = [found for found in map(records_in, folders) if found["run"][0]["display_name"] == "results"]
    assert [row["arm"] for row in table_rows(results, "results", synced)] == ["default", "buggy", "ttrl"]

    spec = json.loads(
        build_workspace(run_folders(synced), "here", "me", "p")._to_model().spec.model_dump_json(by_alias=True)
    )
    plots = [
        panel["config"] for section in spec["section"]["panelBankConfig"]["sections"] for panel in section["panels"]
    ]
    wanted = {key for plot in plots if "metrics" in plot for key in (*plot["metrics"], plot["xAxis"])}
    wanted |= set(re.findall(r"tables/\w+", json.dumps(plots)))
    keys = {key.partition(".")[0] for history in logged for row in history for key in row}
    assert wanted <= keys
    assert wanted >= {"heldout/accuracy", "gradient/share/coh", "dropped/coh/no_critique", "votes/tie", "tables/specs"}
    assert "variant" in json.dumps(spec["section"]["runSets"][0]["grouping"])
    assert records(synced, "buggy-seed0")["run"][0]["config"]["update"]["variant"] == "buggy"


def test_a_resumed_run_is_one_offline_run_with_each_step_once(llama, tmp_path):
    for steps in (2, 4):
        assert harness("run", *quick(llama, tmp_path), "wandb.mode=offline", f"train.steps={steps}") == 0
    assert [row["step"] for row in history_of(records(tmp_path, "default-seed0"))] == [0, 1, 2, 3, 4]


class StandIn:
    """As much of W&B's server as creating and resuming runs takes. It keeps each run's history lines."""

    def __init__(self):
        self.history, self.views, self.deleted = {}, [], set()

    def __call__(self, path, headers, body):
        request = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body) if "upload" not in path else {}
        if path.endswith("file_stream"):
            lines = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.history[path.split("/")[-2]] += lines
            return 200, {"exitcode": None, "limits": {}}
        query, variables = request.get("query", ""), request.get("variables") or {}
        name = variables.get("name")
        if "upsertBucket" in query and name in self.deleted:
            return 409, {"errors": [{"message": f"run {name} was previously created and deleted; try a new run id"}]}
        if "upsertBucket" in query:
            self.history.setdefault(name, [])
            project = {"id": "p", "name": "p", "entity": {"id": "e", "name": "me"}}
            return 200, {"data": {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}}
        if "RunResumeStatus" in query:
            lines, bucket = self.history.get(name), None
            if lines:
                counts = {"historyLineCount": len(lines), "logLineCount": 0, "eventsLineCount": 0}
                bucket = {"id": name, "name": name, "historyTail": json.dumps(lines[-1:]), "summaryMetrics": lines[-1]}
                bucket |= {"config": "{}", "eventsTail": "[]", "wandbConfig": '{"t": {}}', **counts}
            return 200, {
                "data": {"model": {"id": "p", "name": "p", "entity": {"id": "e", "name": "me"}, "bucket": bucket}}
            }
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"http://{headers['Host']}/upload"} for name in variables["files"]]
            return 200, {"data": {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}}
        if "upsertView" in query:
            self.views.append(variables)
            return 200, {
                "data": {"upsertView": {"view": {"id": "v", "name": name, "updatedAt": "2027-01-01T00:00:00"}}}
            }
        return 200, {"data": {"viewer": {"id": "u", "entity": "me", "username": "me"}}}


def test_syncing_twice_to_a_server_adds_no_run_and_no_row(llama, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(mirror, "_tables", lambda name, columns, rows: {f"tables/{name}": len(rows)})  # no artifacts
    assert harness("run", *quick(llama, tmp_path)) == 0
    assert harness("sync", tmp_path) == harness("dashboard", tmp_path) == 2
    assert "wandb login" in capsys.readouterr().err
    wandb.teardown()
    with loopback_server(server := StandIn()) as address:
        monkeypatch.setenv("WANDB_BASE_URL", address)
        monkeypatch.setenv("WANDB_API_KEY", SECRET)
        assert harness("sync", tmp_path) == harness("sync", tmp_path) == 0
        assert harness("run", *quick(llama, tmp_path), "train.steps=5") == harness("sync", tmp_path) == 0
        assert harness("dashboard", tmp_path, "--entity", "me") == 0
        wandb.teardown()
    run_id = description(tmp_path / "default-seed0")["wandb"]["id"]
    assert [json.loads(line)["step"] for line in server.history.pop(run_id)] == [0, 1, 2, 3, 4, 5]
    assert len(server.history) == 1
    assert "heldout/accuracy" in server.views[0]["spec"]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(mirror, "_tables", lambda name, columns, rows: {f"tables/{name}": len(rows)})  # no artifacts
    with loopback_server(stand_in := StandIn()) as address:
        monkeypatch.setenv("WANDB_BASE_URL", address)
        monkeypatch.setenv("WANDB_API_KEY", SECRET)
        yield stand_in
        wandb.teardown()


def uploaded(server, out):
    return [json.loads(line) for line in server.history[description(out / "default-seed0")["wandb"]["id"]]]


def test_the_cold_score_arrives_after_an_interrupt_while_it_was_taken(server, llama, tmp_path):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.training.evaluation.Evaluator.score", interrupt)
        assert harness("run", *quick(llama, tmp_path), "wandb.mode=online") == 130
    assert harness("run", *quick(llama, tmp_path), "wandb.mode=online") == 0
    assert [row["step"] for row in uploaded(server, tmp_path) if "heldout/accuracy" in row] == [0, 3]


def test_tables_lost_to_the_timeout_are_sent_again_and_cost_no_later_step(server, llama, tmp_path):
    finish = wandb.Run.finish

    def times_out(*arguments, **options):
        finish(*arguments, **options)
        raise TimeoutError

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wandb.Run, "finish", times_out)
        assert harness("run", *quick(llama, tmp_path), "wandb.mode=online") == 0
    assert harness("sync", tmp_path) == harness("sync", tmp_path) == 0
    assert harness("run", *quick(llama, tmp_path), "wandb.mode=online", "train.steps=4") == 0
    steps = [(row["step"], "tables/specs" in row) for row in uploaded(server, tmp_path)]
    assert steps == [(0, False), (1, False), (2, False), (3, True), (3, True), (4, True)]


def test_a_run_deleted_in_wandb_is_synced_under_a_new_id(server, llama, tmp_path, monkeypatch):
    assert harness("run", *quick(llama, tmp_path), "wandb.mode=online") == 0
    server.deleted.update(server.history)
    server.history.clear()
    monkeypatch.setattr(mirror, "_SERVER_TIMEOUT_SECONDS", 5)  # W&B retries a 409 until then
    assert harness("sync", tmp_path) == 0
    assert [row["step"] for row in uploaded(server, tmp_path)] == [0, 1, 2, 3]


def test_long_names_stay_within_wandbs_limits(llama, tmp_path):
    out = tmp_path / ("s" * 200)
    assert harness("run", *quick(llama, out), "wandb.mode=offline", f"arm.name={'a' * 150}") == 0
    [about] = records(out, next(out.glob("a*")).name)["run"]
    assert [len(about[key]) for key in ("display_name", "run_group", "job_type")] == [128, 128, 64]


def test_an_offline_run_contacts_no_server_and_ends_with_its_own_last_line(llama, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    asked = []
    with loopback_server(lambda path, *_: asked.append(path) or (200, {})) as address:
        arguments = "run", *quick(llama, tmp_path), "wandb.mode=offline"
        process = harness_process(*arguments, env={"WANDB_BASE_URL": address}, stderr=subprocess.PIPE)
        _, printed = process.communicate()
    assert asked == []
    assert printed.splitlines()[-1].startswith("W&B ran offline")
