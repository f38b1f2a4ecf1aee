"""`harness serve` over real HTTP, with the openai client."""

import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import openai
import pandas as pd
import pytest
from support import (
    adapter_of,
    build_model,
    composed,
    description,
    harness,
    rows,
    wait_until,
    write_jsonl,
)
from warm import warm_harness_process

from harness.commands.serve import serving
from harness.engine.sampler import Request
from harness.records import Grade
from harness.runs.folder import RunFolder
from harness.runs.mirror import history
from harness.serve.gate import GateSet
from harness.serve.store import Store

KEY = "a-key-of-sixteen-or-more"
TTRL = ["serve.ttrl.enabled=true", "serve.ttrl.idle_seconds=0.2", "serve.ttrl.poll_seconds=0.01", "task.verifier=exact"]


def settings(model, out):
    return [f"model.name={model}", f"out={out}", "model.dtype=float32", "serve.port=0", "wandb.mode=disabled"]


class Client:
    def __init__(self, address, key="none"):
        self.openai = openai.OpenAI(base_url=address, api_key=key, max_retries=0)
        self.http = httpx.Client(base_url=address, timeout=120)

    def chat(self, prompt, **options):
        options = {"max_tokens": 12, "temperature": 0, **options}
        return self.openai.chat.completions.create(model="m", messages=[{"role": "user", "content": prompt}], **options)

    def say(self, prompt, **options):
        return self.chat(prompt, **options).choices[0].message.content

    def train(self, response, prompt="Hi", **fields):
        return self.http.post("/train", json={"entries": [{"prompt": prompt, "response": response}], **fields})

    def stats(self):
        return self.http.get("/stats").json()


@contextmanager
def server(model, out, *overrides):
    [setup] = composed(*settings(model, out), "sampling.max_new_tokens=30", *overrides, command="serve")
    with serving(setup) as (service, address), ThreadPoolExecutor() as threads:
        running, client = threads.submit(service.run), Client(address)
        client.service, client.address, client.run = service, address, out / "served"
        try:
            yield client
        finally:
            service.stopping = True
            running.result()


@pytest.fixture(scope="module")
def talkative(tmp_path_factory, raw_tokenizer):
    """Its replies hardly ever end."""
    return build_model(tmp_path_factory.mktemp("talkative"), "llama", raw_tokenizer, end_tokens=(1,))


@pytest.fixture(scope="module")
def client(talkative, tmp_path_factory):
    with server(talkative, tmp_path_factory.mktemp("served"), "serve.max_body_bytes=50000") as running:
        yield running


class TestChat:
    def test_a_reply_is_the_engines_own_with_its_usage_and_commit(self, client):
        reply, engine = client.chat("Hello"), client.service.engine
        prompt = engine.tokenizer.encode_prompt("Hello")
        [plain] = engine.sample([Request(adapter=None, prompt=prompt, max_new_tokens=12)])
        assert reply.choices[0].message.content == engine.tokenizer.decode(plain.tokens)
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), 12)
        assert (reply.choices[0].finish_reason, reply.commit) == ("length", 0)
        assert [model.id for model in client.openai.models.list()] == [reply.model]

    def test_a_stream_adds_up_to_the_whole_replies(self, client):
        options = {"n": 3, "temperature": 1, "seed": 5, "max_tokens": 60}
        whole = [choice.message.content for choice in client.chat("Hello", **options).choices]
        *chunks, last = client.chat("Hello", stream=True, stream_options={"include_usage": True}, **options)
        pieces = [choice for chunk in chunks for choice in chunk.choices]
        assert ["".join(each.delta.content for each in pieces if each.index == n) for n in range(3)] == whole
        assert len(set(whole)) == 3
        assert (sum(each.finish_reason is not None for each in pieces), last.usage.completion_tokens > 100) == (3, True)

    @pytest.mark.parametrize("at", [0, 7, 20])
    def test_a_stop_string_ends_the_reply_and_is_never_streamed(self, client, at):
        options = {"temperature": 1, "seed": 1, "max_tokens": 60}
        text = client.say("Hello", **options)
        stop = ["never said", text[at : at + 6]]
        [choice] = client.chat("Hello", stop=stop, **options).choices
        streamed = "".join(c.choices[0].delta.content for c in client.chat("Hello", stop=stop, stream=True, **options))
        assert (choice.message.content, streamed, choice.finish_reason) == (text[:at], text[:at], "stop")

    @pytest.mark.parametrize("family", ["llama", "gpt2"])
    def test_requests_that_share_batches_get_the_replies_they_get_alone(self, family, raw_tokenizer, tmp_path):
        with server(build_model(tmp_path / "m", family, raw_tokenizer, end_tokens=(1,)), tmp_path) as client:
            client.train("trained", wait=60)

            def ask(n):
                time.sleep(0.01 * n)
                return client.say("word " * 3 * n, temperature=n % 2, seed=n, max_tokens=200 - 15 * n)

            together = list(ThreadPoolExecutor(10).map(ask, range(10)))
            assert client.stats()["chat"]["largest_batch"] > 1
            assert together == list(map(ask, range(10)))

    @pytest.mark.parametrize("stream", [True, False])
    def test_a_client_that_leaves_stops_costing(self, client, stream):
        before = client.stats()["chat"]
        body = {"messages": [{"role": "user", "content": "x"}], "max_tokens": 1000, "n": 32, "stream": stream}
        request = client.http.build_request("POST", "/chat/completions", json=body | {"temperature": 0})
        with socket.create_connection((request.url.host, request.url.port)) as connection:
            head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
            connection.sendall(f"POST {request.url.path} HTTP/1.1\r\n{head}\r\n".encode() + request.content)
            wait_until(lambda: client.stats()["chat"]["requests"] > before["requests"])
        wait_until(lambda: not client.service._chats.busy)
        assert client.stats()["chat"]["completion_tokens"] - before["completion_tokens"] < 16_000


class TestGuards:
    HELLO = '{"messages": [{"role": "user", "content": "x"}], "max_tokens": 1%s}'

    @pytest.mark.parametrize(
        ("headers", "body", "status", "message"),
        [
            ({}, HELLO % "", 200, "choices"),
            ({"Origin": "https://page.example"}, HELLO % "", 403, "web pages"),
            ({"Sec-Fetch-Site": "cross-site"}, HELLO % "", 403, "web pages"),
            ({"Host": "page.example"}, HELLO % "", 403, "localhost"),
            ({"Content-Type": "text/plain"}, HELLO % "", 415, "application/json"),
            ({}, "{", 400, "JSON"),
            ({}, "[" * 40_000, 400, ""),
            ({}, b"\xff\xfe\xfd", 400, ""),
            ({}, '{"messages": []}', 400, "messages"),
            ({}, (HELLO % "").replace("user", "assistant"), 400, "last message"),
            ({}, (HELLO % "").replace('"x"', '"\\ud800"'), 400, "content"),
            ({}, HELLO % ', "temperature": NaN', 400, "temperature"),
            ({}, HELLO % ', "n": 1000', 400, "n:"),
            ({}, HELLO % ', "tools": [{}]', 400, "tools: this server does not support it"),
            ({}, HELLO % ', "after_commit": 9', 404, "no commit 9"),
            ({}, HELLO % "000000", 400, "context of 1024"),
            ({}, " " * 50_001, 413, "limit of 50000"),
            ({}, iter([b" " * 30_000] * 2), 413, "limit of 50000"),
        ],
        ids=lambda value: str(value)[-25:] if isinstance(value, int | dict | str) else "",
    )
    def test_each_request_gets_its_status_and_cause(self, client, headers, body, status, message):
        answer = client.http.post(
            "/chat/completions", content=body, headers={"Content-Type": "application/json"} | headers
        )
        assert (answer.status_code, message in answer.text) == (status, True)

    def test_another_address_needs_a_key_and_a_key_is_then_required(self, llama, tmp_path, monkeypatch, capsys):
        assert harness("serve", *settings(llama, tmp_path), "serve.host=0.0.0.0") == 2
        assert "HARNESS_API_KEY" in capsys.readouterr().err
        monkeypatch.setenv("HARNESS_API_KEY", KEY)
        with server(llama, tmp_path) as client:
            assert client.http.get("/stats").status_code == 401
            with pytest.raises(openai.AuthenticationError):
                client.chat("x")
            assert Client(client.address, KEY).chat("x").commit == 0
        assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    def test_excess_requests_and_specs_get_429(self, llama, tmp_path):
        [setup] = composed(*settings(llama, tmp_path), "serve.max_queue=2", "serve.max_requests=1", command="serve")
        with serving(setup) as (service, address), ThreadPoolExecutor() as threads:  # and nothing works the queue
            client = Client(address)
            assert [client.train("a").status_code for _ in range(3)] == [200, 200, 429]
            threads.submit(client.http.get, "/commits/1?wait=60")
            wait_until(lambda: service.trainer.wanted)
            assert client.http.get("/models").status_code == 429
            service.stopping = True


class TestTraining:
    def test_a_spec_changes_the_replies_from_its_commit_on(self, llama, tmp_path):
        with server(llama, tmp_path, "train.lr=0.02") as client:
            assert client.say("Hi") != "seven"
            assert [client.train("seven").json()["commit"] for _ in range(25)] == list(range(1, 26))
            reply = client.chat("Hi", extra_body={"after_commit": 25})
            assert (reply.choices[0].message.content, reply.commit) == ("seven", 25)
            assert reply.after_commit == {"commit": 25, "status": "accepted"}
        assert harness("report", tmp_path) == 0
        assert pd.read_csv(tmp_path / "report/objectives.csv")["submitted"].tolist() == [25]
        process = warm_harness_process(
            "serve",
            f"adapter={client.run}",
            f"out={tmp_path}/next",
            "serve.port=0",
            "wandb.mode=disabled",
            stderr=subprocess.PIPE,
        )
        assert Client(address_of(process)).say("Hi") == "seven"
        process.send_signal(signal.SIGINT)
        process.communicate()
        assert (process.returncode, description(tmp_path / "next/served")["status"]) == (0, "finished")

    def test_every_objective_trains_and_one_that_cannot_is_refused_whole(self, llama, tmp_path):
        extras = {"critique": "No.", "demonstration": "7", "counterfactual": "It is 7"}
        entries = [
            {"objective": name, "prompt": [{"role": "user", "content": "?"}], "response": "It is 8", **extras}
            for name in ("sft", "coh", "kto", "unlike", "kl")
        ]
        with server(llama, tmp_path) as client:
            refused = client.http.post("/train", json={"entries": [entries[0], entries[1] | {"critique": None}]})
            assert (refused.status_code, "entries.1: coh would be dropped as no_critique" in refused.text) == (
                400,
                True,
            )
            assert client.http.post("/train", json={"entries": entries, "wait": 60}).json()["status"] == "accepted"
        assert set(rows(client.run, "steps")[0]["losses"]) == {"sft", "coh", "kto", "unlike", "kl"}
        assert harness("report", tmp_path) == 0
        assert pd.read_csv(tmp_path / "report/objectives.csv")["submitted"].tolist() == [1] * 5
        assert all(each["logprob"] < 0 for each in rows(client.run, "specs")[0]["baseline"])

    def test_an_id_makes_sending_again_harmless(self, llama, tmp_path):
        with server(llama, tmp_path) as client:
            assert [client.train("a", id=name).json()["commit"] for name in "xyx"] == [1, 2, 1]
            assert client.train("b", id="x").status_code == 409

    def test_a_spec_that_breaks_the_trainer_is_rolled_back_and_the_server_goes_on(self, llama, tmp_path):
        with server(llama, tmp_path) as client, pytest.MonkeyPatch.context() as patch:
            patch.setattr(client.service.engine, "gradients", lambda jobs: 1 / 0)
            assert client.train("a", wait=60).json()["status"] == "rolled_back"
            patch.undo()
            assert client.train("a", wait=60).json() == {"commit": 2, "status": "accepted"}
        assert [row["reason"] for row in rows(client.run, "ledger")] == ["trainer_error", None]

    def test_after_kill_9_each_acknowledged_spec_is_trained_exactly_once(self, llama, tmp_path):
        with server(llama, tmp_path / "calm") as calm:
            for n in range(30):
                calm.train(f"answer {n}", wait=60 * (n == 29))
        for batch in (range(12), range(12, 30), ()):
            process = warm_harness_process(
                "serve", *settings(llama, tmp_path / "killed"), "sampling.max_new_tokens=30", stderr=subprocess.PIPE
            )
            client = Client(address_of(process))
            assert [client.train(f"answer {n}", wait=60 * (n == 5)).json()["commit"] - 1 for n in batch] == list(batch)
            if not batch:
                assert client.http.get("/commits/30?wait=60").json()["status"] == "accepted"
            process.kill() if batch else process.terminate()
            process.communicate()
        killed = tmp_path / "killed/served"
        assert rows(killed, "specs") == rows(calm.run, "specs")
        assert adapter_of(killed).equal(adapter_of(calm.run))

    def test_wandb_gets_no_text(self, llama, tmp_path):
        with server(llama, tmp_path, "wandb.mode=offline") as client:
            client.train("private-reply", "private-prompt", wait=60)
        files = [path for path in (tmp_path / "wandb").rglob("*") if path.is_file()]
        assert files and not any(b"private-" in path.read_bytes() or "table" in path.name for path in files)
        assert history(RunFolder(client.run))[1]["submitted/sft"] == 1


def address_of(process):
    return next(line.split()[1].rstrip(",") for line in process.stderr if line.startswith("Serving"))


class TestClients:
    def test_harmless_fields_are_taken_and_real_tools_refused(self, client):
        harmless = {"tools": [], "tool_choice": "none", "logit_bias": {}, "metadata": {"trace": "1"}, "top_p": 1e-300}
        assert client.say("Hi", **harmless, temperature=1) == client.say("Hi")
        with pytest.raises(openai.BadRequestError, match="tools"):
            client.say("Hi", tools=[{"type": "function", "function": {"name": "f"}}])

    def test_stalled_uploads_shut_nobody_out(self, llama, tmp_path):
        head = (
            b"POST /v1/train HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n"
        )
        with server(llama, tmp_path, "serve.max_requests=2") as client, ExitStack() as stack:
            address = ("127.0.0.1", httpx.URL(client.address).port)
            stalled = [stack.enter_context(socket.create_connection(address, 10)) for _ in range(4)]
            for each in stalled:
                each.sendall(head)
                client.stats()
            assert client.chat("Hi").commit == 0
            assert b" 408 " in stalled[0].recv(100)

    def test_what_users_wrote_is_for_the_owner_alone(self, llama, tmp_path):
        for _ in range(2):
            with server(llama, tmp_path) as client:
                client.train("private", wait=60)
                assert [path for path in (client.run, *client.run.rglob("*")) if path.stat().st_mode & 0o077] == []
            (client.run / "rollouts.jsonl").chmod(0o644)

    def test_a_file_that_the_run_links_to_keeps_its_mode(self, llama, tmp_path):
        notes = tmp_path / "notes.txt"
        notes.write_text("for everyone")
        notes.chmod(0o644)
        with server(llama, tmp_path) as client:
            (client.run / "notes.txt").symlink_to(notes)
        with server(llama, tmp_path):
            assert notes.stat().st_mode & 0o777 == 0o644


class TestGate:
    @pytest.fixture
    def scores(self, monkeypatch):
        """The gate's scores out of 200, in the order in which it asks: the starting adapter's first."""
        script = SimpleNamespace(queue=[], may_go_on=threading.Event())
        script.may_go_on.set()

        def score(self, engine, adapter):
            while not script.may_go_on.is_set():
                yield
            right = script.queue.pop(0)
            return [{"split": "gate", "grade": Grade.CORRECT if n < right else Grade.WRONG} for n in range(200)]

        monkeypatch.setattr(GateSet, "score", score)
        return script

    def test_small_losses_cannot_add_up_and_a_rollback_restores_the_optimizer(self, scores, llama, tmp_path):
        scores.queue = [100, 94, 88, 120, 109, 110]
        with server(llama, tmp_path / "gated", "serve.gate.always=true") as gated:
            fates = [gated.train(text, wait=60).json()["status"] for text in "abcde"]
            assert gated.stats()["commits"] == {"accepted": 3, "rolled_back": 2, "pending": 0}
        assert fates == ["accepted", "rolled_back", "accepted", "rolled_back", "accepted"]
        assert rows(gated.run, "gate")[1]["against"]["starting"] == {"gained": 0, "lost": 12}
        with server(llama, tmp_path / "plain") as plain:
            for text in "ace":
                plain.train(text, wait=60)
        assert adapter_of(gated.run).equal(adapter_of(plain.run))
        with server(llama, tmp_path / "gated", "serve.gate.always=true") as again:
            assert [again.http.get(f"/commits/{n}").json()["status"] for n in range(1, 6)] == fates

    def test_a_slide_is_measured_from_the_best_adapter(self, scores, llama, tmp_path):
        scores.queue = [100, 136, 128, 120]
        with server(llama, tmp_path, "serve.gate.always=true") as client:
            fates = [client.train(text, wait=60).json()["status"] for text in "abc"]
        assert fates == ["accepted", "accepted", "rolled_back"]

    def test_ttrls_updates_may_cost_nothing_and_are_checked_apart(self, scores, llama, tmp_path):
        scores.queue = [100, 99, 98]
        options = [*TTRL, "serve.ttrl.min_prompts=1", "serve.ttrl.max_uses=1", "task._target_=support.AgreeingVotes"]
        with server(llama, tmp_path, *options) as client:
            client.train("a")
            client.chat("Hi")
            wait_until(lambda: client.stats()["gate"]["checks"] == 2)
        checks = [(row["source"], row["fate"]) for row in rows(client.run, "gate")]
        assert checks == [("user", "accepted"), ("ttrl", "rolled_back")]

    def test_commits_that_waited_for_the_gate_are_checked_after_restarts_without_it(self, scores, llama, tmp_path):
        scores.queue = [100, 0]
        scores.may_go_on.clear()
        for options in (["serve.ttrl.enabled=true"], []):
            with server(llama, tmp_path, *options) as client:
                assert client.train("a", id="first", wait=0.3).json() == {"commit": 1, "status": "pending"}
        scores.may_go_on.set()
        with server(llama, tmp_path) as client:
            assert client.train("b", wait=60).json() == {"commit": 2, "status": "accepted"}
            assert (client.http.get("/commits/1").json()["status"], client.stats()["gate"]["on"]) == (
                "rolled_back",
                False,
            )

    def test_a_failure_in_a_spec_the_gate_or_a_vote_ends_no_server(self, llama, tmp_path, monkeypatch):
        def fails(*_):
            raise RuntimeError("broken")

        monkeypatch.setattr("harness.engine.engine.Engine.score", fails)
        monkeypatch.setattr("harness.serve.background.sample", fails)
        kto = {"entries": [{"objective": "kto", "prompt": "Hi", "response": "a"}], "wait": 60}
        with server(llama, tmp_path, *TTRL, "serve.ttrl.min_prompts=1") as client:
            assert client.http.post("/train", json=kto).json()["status"] == "rolled_back"
            assert client.train("a", wait=60).json()["status"] == "rolled_back"
            client.chat("Hi")
            wait_until(lambda: not client.service.store.eligible(1))
            assert client.chat("Hi").commit == 0
        assert sum("broken" in note for note in description(client.run)["notes"]) == 3

    def test_users_get_accepted_weights_only(self, scores, llama, tmp_path):
        scores.queue = [100, 100]
        scores.may_go_on.clear()
        with server(llama, tmp_path, "serve.gate.always=true", "serve.gate.every=2", "train.lr=0.5") as client:
            cold = client.say("Hi")
            client.train("a"), client.train("a")
            wait_until(lambda: client.service.trainer.run.step == 2)
            assert (client.say("Hi"), client.chat("Hi").commit) == (cold, 0)
            assert client.http.get("/commits/2").json()["status"] == "pending"
            scores.may_go_on.set()
            assert client.say("Hi", extra_body={"after_commit": 2}) != cold

    def test_repeated_drops_switch_ttrl_off_for_good(self, scores, llama, tmp_path):
        scores.queue = [100, 0, 0, 0]
        with server(llama, tmp_path, *TTRL) as client:
            assert {client.train("a", wait=60).json()["status"] for _ in range(3)} == {"rolled_back"}
        with server(llama, tmp_path, *TTRL) as client:
            assert client.stats()["ttrl"]["why_off"] == "the gate rolled back 3 times in a row"

    def test_agreeing_wrong_answers_are_caught_on_a_users_own_gate_set(self, llama, tmp_path):
        """Sampled for real. The model knows to say `seven`, and is then taught otherwise."""
        with server(llama, tmp_path / "first", "train.lr=0.02") as first:
            for n in range(40):
                first.train("seven", f"Question {3 * n}", wait=60 * (n == 39))
        path = write_jsonl(
            tmp_path / "gate.jsonl", [{"prompt": f"Question {n}", "answer": "seven"} for n in range(100)]
        )
        options = [f"adapter={first.run}", f"serve.gate.path={path}", "serve.gate.always=true", "serve.gate.every=12"]
        with server(llama, tmp_path / "second", *options, "train.lr=0.02") as client:
            fates = [client.train("nine", f"Question {n}?", wait=60 * (n == 11)).json()["status"] for n in range(12)]
            assert (fates[-1], client.say("Question 3")) == ("rolled_back", "seven")
        [check] = rows(client.run, "gate")
        assert check["starting_accuracy"] > 0.9 > check["accuracy"]

    def test_a_gate_set_too_small_to_decide_on_is_refused(self, llama, tmp_path, capsys):
        path = write_jsonl(tmp_path / "gate.jsonl", [{"prompt": f"{n % 99}?", "answer": "1"} for n in range(300)])
        assert harness("serve", *settings(llama, tmp_path), *TTRL, f"serve.gate.path={path}") == 2
        assert "99 distinct prompts" in capsys.readouterr().err


class TestIdleScheduler:
    def test_it_is_off_by_default_and_keeps_no_prompt(self, client):
        client.chat("not to be kept")
        assert not client.stats()["ttrl"]["on"]
        assert not any(b"not to be kept" in path.read_bytes() for path in client.run.iterdir() if path.is_file())

    def test_newest_first_three_uses_each_across_repeats_and_restarts(self, llama, tmp_path):
        options = [*TTRL, "sampling.temperature=0", "serve.gate.max_drop=0.9", "serve.gate.tasks=100"]
        with server(llama, tmp_path, *options) as client:
            for prompt in ("a", "b", " A"):
                client.chat(prompt)
            time.sleep(0.6)
            assert client.stats()["ttrl"]["votes"] == 0
            client.chat("c")
            wait_until(lambda: client.stats()["ttrl"]["votes"] == 9 and not client.stats()["commits"]["pending"])
            assert client.stats()["commit"] == client.stats()["ttrl"]["labels"] > 0
        with server(llama, tmp_path, *options) as client:
            for prompt in "abcdef":
                client.chat(prompt)
            wait_until(lambda: client.service.trainer.run.step == 18)
            time.sleep(0.3)
        used = [row["prompt"] for row in rows(client.run, "rollouts") if row["sample"] == 0]
        assert used == [prompt for prompt in "cabfed" for _ in range(3)]
        assert len(rows(client.run, "votes")) == 18

    def test_a_user_interrupts_its_sampling_and_no_use_is_spent(self, talkative, tmp_path, monkeypatch):
        options = [*TTRL, "serve.ttrl.min_prompts=1", "sampling.max_new_tokens=1000", "sampling.temperature=0"]
        with server(talkative, tmp_path, *options) as client:
            engine, batches = client.service.engine, []
            start = engine.start
            monkeypatch.setattr(engine, "start", lambda *given: batches.append(start(*given)) or batches[-1])
            client.chat("a")
            draft = wait_until(lambda: len(batches) == 2 and batches[1].live)[0]
            client.service.touch()
            drawn = len(draft.tokens)
            wait_until(lambda: client.stats()["ttrl"]["interrupted"])
            assert len(draft.tokens) <= drawn + 1
            assert client.stats()["ttrl"]["votes"] == 0

    def test_a_poll_costs_the_same_however_long_the_log_is(self, tmp_path):
        store, costs = Store(tmp_path / "s.sqlite", max_uses=1), []
        store._database.execute("PRAGMA synchronous = OFF")
        for size in (10, 3000):
            for n in range(size):
                store.saw((("user", f"{size} {n}"),))
            for key, _ in store.eligible(size // 2):
                store.push({}, trains=False, up_to_step=10**9, uses=key)
            steps = []
            store._database.set_progress_handler(lambda steps=steps: steps.append(1), 1)
            assert len(store.eligible(3)) == 3
            store._database.set_progress_handler(None, 1)
            costs.append(len(steps))
        assert costs[1] <= costs[0] + 5
