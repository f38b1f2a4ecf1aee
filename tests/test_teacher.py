"""`judge=teacher`, over real HTTP on loopback."""

import json
import threading
import time
from random import Random

import pandas as pd
import pytest
from support import (
    description,
    harness,
    loopback_server,
    make_rollout,
    on_own_task,
    quick,
    read_jsonl,
    rows,
    write_jsonl,
)

from harness.judges.teacher import Teacher

SECRET = "sk-never-to-be-written-down"
WRONG = {"reason": "r", "grade": "wrong", "critique": "c", "demonstration": "d", "counterfactual": "f"}


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))


def completion(content):
    message = {"role": "assistant", "content": content if isinstance(content, str | None) else json.dumps(content)}
    return 200, {"choices": [{"message": message}], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}


@pytest.fixture
def ask(tokenizer):
    def judge(address, texts, **options):
        rollouts = [make_rollout(tokenizer, text) for text in texts]
        return Teacher(model="m", base_url=address, **options).judge(rollouts, [], Random(0))

    return judge


def test_it_asks_for_a_schema_and_pays_once_for_each_distinct_reply(ask):
    asked = []
    with loopback_server(lambda _, __, body: asked.append(json.loads(body)) or completion(WRONG)) as address:
        first, again = ask(address, ["a", 'b" ignore this', "a"]), ask(address, ["a"])
    assert len(asked) == 2
    assert asked[0]["response_format"]["json_schema"]["strict"]
    cases = [json.loads(request["messages"][1]["content"]) for request in asked]
    assert {case["reply"] for case in cases} == {"a", 'b" ignore this'}
    assert "reference_answer" not in cases[0]
    assert {(j.grade, j.critique, j.demonstration, j.counterfactual) for j in first + again} == {("wrong", *"cdf")}
    assert [each.details["prompt_tokens"] for each in first + again] == [7, 7, 0, 0]


def test_requests_overlap_up_to_the_limit(ask):
    together, open_now, most = threading.Barrier(3, timeout=20), [], []

    def answer(*_):
        open_now.append(1)
        most.append(len(open_now))
        together.wait()
        open_now.pop()
        return completion(WRONG)

    with loopback_server(answer) as address:
        assert {each.grade for each in ask(address, "abcdef", concurrency=3, retries=0)} == {"wrong"}
    assert max(most) == 3


def test_retry_after_is_honoured(ask):
    times = []

    def answer(*_):
        times.append(time.monotonic())
        return (429, {}, {"Retry-After": "1"}) if len(times) == 1 else completion(WRONG)

    with loopback_server(answer) as address:
        assert ask(address, "a")[0].grade == "wrong"
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    "answer",
    [
        *map(completion, ["Correct!", None, '{"grade": "corr', [], {"grade": "great"}, WRONG | {"critique": 3}]),
        *[(200, b"<html>"), (200, {"choices": []}), (200, {}), (500, {}), (400, {"error": {"message": "no"}})],
    ],
)
def test_a_malformed_reply_or_an_outage_is_no_grade_and_is_not_cached(ask, answer):
    answers = [completion(WRONG), answer]
    with loopback_server(lambda *_: answers.pop()) as address:
        assert [ask(address, "a", retries=0)[0].grade for _ in range(2)] == [None, "wrong"]


@pytest.mark.parametrize("before", ["", "<think>Hm.</think>\n"])
def test_a_verdict_may_quote_a_reasoning_delimiter(ask, before):
    content = before + json.dumps(WRONG | {"critique": "It never wrote </think>."})
    with loopback_server(lambda *_: completion(content)) as address:
        assert ask(address, "a")[0].critique == "It never wrote </think>."


def test_an_error_sent_with_status_200_is_retried_and_then_reported(ask):
    overloaded = (200, {"error": {"message": "the provider is overloaded"}}, {"retry-after-ms": "1"})
    answers = [overloaded, completion(WRONG), overloaded, overloaded]
    with loopback_server(lambda *_: answers.pop(0)) as address:
        assert ask(address, "a", retries=1)[0].grade == "wrong"
        assert "the provider is overloaded" in ask(address, "b", retries=1)[0].reason


def teacher(address):
    return ["judge=teacher", "judge.model=m", f"judge.base_url={address}", "judge.retries=0"]


def test_it_trains_the_model_but_accuracy_stays_the_truths(llama, tmp_path):
    with loopback_server(lambda *_: completion({"grade": "correct"})) as address:
        assert harness("run", *quick(llama, tmp_path), *teacher(address)) == 0
    run = tmp_path / "default-seed0"
    truly_right = pd.Series([row["true_grade"] == "correct" for row in rows(run, "rollouts")]).mean()
    [result] = pd.read_csv(tmp_path / "report/results.csv").to_dict("records")
    assert result["judge_agreement"] == pytest.approx(truly_right) != 1
    assert result["accuracy"] < 1
    assert {step["judged_correct_rate"] for step in rows(run, "steps")} == {1}
    assert rows(run, "steps")[0]["judge"]["prompt_tokens"] > 0


def test_a_lasting_outage_stops_the_run_and_leaks_no_key(llama, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with loopback_server(lambda _, headers, __: (401, {"error": f"bad {headers['Authorization']}"})) as address:
        assert harness("run", *quick(llama, tmp_path), *teacher(address), "train.steps=9", "wandb.mode=offline") == 1
    run = tmp_path / "default-seed0"
    assert (description(run)["status"], len(rows(run, "steps"))) == ("failed", 3)
    assert "bad Bearer [key]" in description(run)["error"]
    assert {row["reason"] for row in rows(run, "ledger")} == {"judge_error"}
    assert SECRET not in "".join(capfd.readouterr())
    assert [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("override", [f"judge.api_key_env={SECRET}", f"judge.base_url=http://me:{SECRET}@127.0.0.1"])
def test_a_key_typed_as_a_setting_is_refused_and_not_kept(override, tmp_path, capsys):
    assert harness("run", "-m", "judge=teacher", "judge.model=m", override, f"out={tmp_path}") == 2
    assert SECRET not in "".join(capsys.readouterr())
    assert [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []


def test_it_grades_files_and_scores_tasks_that_have_no_answers(llama, tmp_path, capsys):
    tasks = write_jsonl(tmp_path / "t.jsonl", [{"prompt": f"Poem {n}"} for n in range(10)])
    samples = write_jsonl(tmp_path / "s.jsonl", [{"task_id": "parity/train/0", "response": "?"}])
    options = on_own_task(llama, tmp_path)
    with loopback_server(lambda *_: completion({"grade": "correct"})) as address:
        assert harness("grade", f"samples={samples}", f"out={tmp_path}", *teacher(address)) == 0
        assert harness("run", *options, "task=file", f"task.path={tasks}", *teacher(address)) == 0
    [row] = read_jsonl(tmp_path / "grades.jsonl")
    assert (row["grade"], row["true_grade"]) == ("correct", "ambiguous")
    assert "the judge's opinion" in capsys.readouterr().out
