"""`task=file` and `harness grade`, on files as people save them."""

import gzip
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import harness, on_own_task, read_jsonl, rows, write_jsonl

from harness.errors import UserError
from harness.records import Response, Task
from harness.tasks import datafile
from harness.tasks.splits import split_tasks
from harness.tasks.user_file import Columns, FileTasks

TABLE = [("Agent?", "007"), ("Sodium, in capitals?", "NA"), ('Say "café";\nthen the price', "1.50")]
RECORDS = [{"prompt": prompt, "answer": answer} for prompt, answer in TABLE]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def csv(separator=","):
    return pd.DataFrame(RECORDS).to_csv(index=False, sep=separator)


def load(tmp_path, name, content, **options):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return sorted(FileTasks(path=str(path), **options).all_tasks(), key=lambda task: task.id)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", JSONL),
        ("t.jsonl", JSONL.replace('"1.50"', "1.50").replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("t.jsonl", JSONL.replace('"prompt"', '"Prompt"').encode("utf-16")),
        ("t.JSONL.GZ", gzip.compress(JSONL.encode())),
        ("t.json", json.dumps(RECORDS, indent=2)),
        ("t.json", JSONL),
        ("t.csv", csv()),
        ("t.csv", csv().replace("\n", "\r\n").encode("utf-8-sig")),
        ("t.csv", "sep=;\n" + csv(";")),
        ("t.txt", csv("\t").encode("utf-16")),
        ("t.csv", "My tasks,\n,\n" + csv().replace("prompt,answer", " Prompt , ANSWER ,,") + ",\n\n"),
        ("t.csv.gz", gzip.compress(csv("|").encode())),
        ("t.parquet", pd.DataFrame(RECORDS).to_parquet()),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_every_form_of_a_file_gives_the_same_tasks(name, content, tmp_path):
    assert [(task.prompt, task.answer) for task in load(tmp_path, name, content)] == TABLE


def test_a_legacy_encoding_is_named_and_can_be_given(tmp_path):
    with pytest.raises(UserError, match=r"t\.csv line 4.*task\.encoding=cp1252"):
        load(tmp_path, "t.csv", csv().encode("cp1252"))
    assert load(tmp_path, "t.csv", csv().encode("cp1252"), encoding="cp1252")[2].prompt == TABLE[2][0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", JSONL + "\n{oops}\n", "t.jsonl line 5: the row is not valid JSON"),
        ("t.jsonl", JSONL + '{"prompt": "x"}', "line 4: its 'answer' is empty"),
        ("t.jsonl", JSONL + "[1]", "line 4: a row must be an object"),
        ("t.jsonl", '{"prompt": "\\ud800", "answer": "1"}', "line 1: it holds half"),
        ("t.jsonl", '{"prompt": "x", "answer": [1, 2]}', "list or mapping"),
        ("t.jsonl", '{"prompt": [{"role": "assistant", "content": "x"}]}', "end with the user's"),
        ("t.jsonl", '{"question": "x"}', "no column 'prompt', only 'question'"),
        ("t.json", json.dumps(RECORDS)[:-1], "ends before its list"),
        ("t.csv", csv() + "a, b,c\n", "t.csv line 6: it has more cells"),
        ("t.csv", csv() + '"open,1\nx,2\n', "line 6: a quote is unclosed"),
        ("t.csv", "id,prompt,answer\n1,a,b\n1,c,d\n", "line 3: the id '1' is already"),
        ("t.csv", "prompt,answer,Answer\na,b,c\n", "there twice"),
        ("t.csv", "question,answer\na,b\n", "no header row names 'prompt'"),
        ("t.csv", "prompt;answer\na;1,500\n", "decimal comma"),
        ("t.csv", "", "no rows"),
        ("t.xlsx", "PK", "Save a workbook as CSV"),
        ("t.jsonl.gz", "plain", "cannot read"),
        ("t.parquet", "plain", "not a readable Parquet"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_its_line_and_cause(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message.replace("(", r"\(")):
        load(tmp_path, name, content)


def test_a_file_past_the_limit_is_refused_even_if_it_packs_small(tmp_path, monkeypatch):
    monkeypatch.setattr(datafile, "MOST_BYTES", 2**20)
    with pytest.raises(UserError, match="limit of 1 MB"):
        load(tmp_path, "t.jsonl.gz", gzip.compress(b" " * 2**21))


def test_columns_can_be_named_and_a_named_one_must_exist(tmp_path):
    [task] = load(tmp_path, "t.csv", "Q,Gold,Key\nx,y,007\n", columns=Columns(prompt="q", answer="gold", id="key"))
    assert (task.prompt, task.answer, task.id) == ("x", "y", "007")
    with pytest.raises(UserError, match="'gold'"):
        load(tmp_path, "t.jsonl", JSONL, columns=Columns(answer="gold"))


@given(st.lists(st.text("aAb ", min_size=1, max_size=4), min_size=1, max_size=60), st.integers(0, 9))
def test_no_prompt_is_on_two_sides_and_row_order_does_not_matter(prompts, seed):
    tasks = [Task(id=str(index), prompt=prompt, answer="", solution="") for index, prompt in enumerate(prompts)]
    splits, mirrored = (split_tasks(each, seed=seed, heldout=0.3, validation=0.2) for each in (tasks, tasks[::-1]))
    sides = [{" ".join(task.prompt.lower().split()) for task in split} for split in splits.values()]
    assert sum(map(len, sides)) == len(set().union(*sides))
    assert sum(map(len, splits.values())) == len(tasks)
    assert all(set(splits[name]) == set(mirrored[name]) for name in splits)


@pytest.mark.parametrize(
    ("verifier", "answer", "text", "grade"),
    [
        ("exact", "007", "The answer is **007**.", "correct"),
        ("exact", "007", "7", "wrong"),
        ("exact", "1.50", "1.5", "wrong"),
        ("exact", "NA", "na", "wrong"),
        ("exact", "U.S.", "U.S.", "correct"),
        ("exact", "St. Louis", "Answer: St. Louis.", "correct"),
        ("exact", "a", "", "ambiguous"),
        ("text", "Paris", "<think>Lyon?</think> paris.", "correct"),
        ("text", "B", "The answer is (b).", "correct"),
        ("text", "Paris", "Not Paris", "ambiguous"),
        ("text", "Paris", "Answer: Paris\nAnswer: Lyon", "ambiguous"),
        ("auto", "007", "7", "correct"),
        ("auto", "1.50", "It is 1.5 in all", "correct"),
        ("math", "Half of 4.\n#### 2", "2", "correct"),
        ("stdout", "6", "```python\ndef f(): return 6\nprint(f())\n```", "correct"),
        ("stdout", "6", "print(7)", "wrong"),
        ("stdout", "6", "print(6)\n1 / 0", "wrong"),
        ("stdout", "6", "6", "ambiguous"),
    ],
)
def test_the_built_in_verifiers(verifier, answer, text, grade, tmp_path):
    path = write_jsonl(tmp_path / "t.jsonl", [{"prompt": "?", "answer": answer}])
    source = FileTasks(path=str(path), verifier=verifier)
    assert source.verify([Response(source.all_tasks()[0], text)])[0].grade == grade


def test_chat_prompts_reach_the_model_as_turns(llama, tokenizer, tmp_path):
    chats = [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"{n}?"}] for n in range(10)]
    path = write_jsonl(tmp_path / "t.jsonl", [{"prompt": chat, "answer": 1} for chat in chats])
    options = on_own_task(llama, tmp_path)
    assert harness("run", *options, "task=file", f"task.path={path}", "arm=sft_reference") == 0
    context = rows(tmp_path / "sft_reference-seed0", "specs")[0]["entries"][0]["context"]
    assert tokenizer.decode(tuple(context)).startswith("<s><|start|>system\nBe brief.<|end|>\n<|start|>user\n")


def test_a_file_with_no_answers_is_refused_for_a_judge_that_needs_them(tmp_path, capsys):
    path = write_jsonl(tmp_path / "t.jsonl", [{"prompt": str(n)} for n in range(10)])
    assert harness("run", "task=file", f"task.path={path}", f"out={tmp_path}") == 2
    assert "no answers to grade by" in capsys.readouterr().err


class TestGrade:
    @pytest.fixture
    def grade(self, code_file, tmp_path):
        def run(samples, *more):
            path = write_jsonl(tmp_path / "s.jsonl", samples)
            given = more or ("task=humaneval", f"task.path={code_file}")
            return harness("grade", f"samples={path}", f"out={tmp_path / 'g.jsonl'}", *given)

        return run

    def test_all_three_forms_in_order_with_pass_at_k(self, grade, tmp_path, capsys):
        samples = [
            {"task_id": "HumanEval/100", "completion": "    return x + 100"},
            {"task_id": "HumanEval/0", "solution": "def add(x, y):\n    return abs(x + y)"},
            {"task_id": "HumanEval/100", "response": "No idea."},
            {"task_id": "HumanEval/0", "response": "```python\ndef add(x, y): return 0\n```"},
        ]
        assert grade(samples) == grade(samples) == 0
        assert [(row["task_id"][10:], row["grade"]) for row in read_jsonl(tmp_path / "g.jsonl")] == [
            *(("100", "correct"), ("0", "wrong"), ("100", "ambiguous"), ("0", "wrong"))
        ]
        printed = " ".join(capsys.readouterr().out.split())
        assert "pass@1 50.0% on the base tests, 25.0% on base and plus" in printed
        assert "pass@2 100.0% on the base tests, 50.0% on base and plus" in printed

    @pytest.mark.parametrize(
        ("sample", "message"),
        [
            ({"task_id": "HumanEval/999", "response": ""}, "line 1: the task has no task_id 'HumanEval/999'"),
            ({"task_id": "HumanEval/0"}, "line 1: it needs a response"),
            ({"task_id": "HumanEval/0", "response": "x" * 1_000_001}, "longer than the limit"),
        ],
        ids=["id", "reply", "size"],
    )
    def test_a_bad_row_is_named_and_nothing_is_written(self, grade, sample, message, tmp_path, capsys):
        assert grade([sample]) == 2
        assert message in capsys.readouterr().err
        assert not (tmp_path / "g.jsonl").exists()

    def test_it_overwrites_nothing_but_its_own_output(self, grade, tmp_path):
        (tmp_path / "g.jsonl").write_text("precious\n")
        assert grade([{"task_id": "HumanEval/0", "response": ""}]) == 2
        assert (tmp_path / "g.jsonl").read_text() == "precious\n"

    def test_a_users_function_grades_and_its_failure_is_no_grade(self, grade, tmp_path):
        (tmp_path / "mine.py").write_text(
            "import json\ndef check(reply, answer):\n    return int(reply) in json.loads(answer) if reply else None"
        )
        tasks = write_jsonl(tmp_path / "t.jsonl", [{"id": 7, "prompt": "A small prime?", "answer": [2, 3]}])
        samples = [{"task_id": 7, "response": text} for text in ("3", "4", "", "many")]
        assert grade(samples, "task=file", f"task.path={tasks}", f"task.verifier={tmp_path}/mine.py:check") == 1
        assert [row["grade"] for row in read_jsonl(tmp_path / "g.jsonl")] == ["correct", "wrong", "ambiguous", None]
