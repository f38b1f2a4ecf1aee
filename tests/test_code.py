"""Code tasks: finding the program in a reply, its verdict, and what a wrong one teaches."""

import gzip
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import harness, loopback_server, on_own_task, read_jsonl, rows

from harness.errors import UserError
from harness.records import Response
from harness.sandbox.program import Sandbox
from harness.tasks.code import benchmarks, checking
from harness.tasks.code.benchmarks import HumanEval, Mbpp
from harness.tasks.code.counterfactual import counterfactual
from harness.tasks.code.extraction import extract

ADD = "def add(x, y):\n    return x + y"
SUBTRACT = "def add(x, y):\n    return x - y"


def block(code, language="python"):
    return f"```{language}\n{code}\n```"


@pytest.fixture(scope="module")
def verdict(code_file):
    source = HumanEval(path=str(code_file))

    def of(text, task=0, **options):
        return source.verify([Response(source.problems[f"HumanEval/{task}"].task, text, **options)])[0]

    return of


@pytest.mark.parametrize(
    "reply",
    [
        block(ADD, ""),
        block(ADD, "Python3"),
        block(ADD).replace("\n", "\r\n"),
        block(ADD).replace("```", "~~~"),
        f"```python\n{ADD}",
        f"{ADD}\n```\nThat's it.",
        f"Here: ```python\n{ADD}```",
        "```python def add(x, y): return x + y```",
        "1. Define it:\n   ```python\n   def add(x, y):\n       return x + y\n   ```",
        f"Sure, here's the code:\n\n{ADD}\n\nIt adds (both) numbers.\nDone",
        f"{block('pip install nothing', 'bash')}\n{block(ADD)}\n{block('3', '')}",
        block("def plus(a, b):\n    return a + b") + "\nthen\n" + block("def add(x, y):\n    return plus(x, y)"),
        block(ADD) + "\nand its helper\n" + block("def unused():\n    yield 1"),
        f"Not this:\n{block(SUBTRACT)}\nbut this:\n{block(ADD)}",
        f"{block(ADD)}\nwhich fills in\n" + block("def add(x, y):\n    ..."),
        f"<think>{block(SUBTRACT)}</think>{block(ADD)}",
        block(f"{ADD}\nassert add(1, 1) == 3"),
        block(f"{ADD}\nx = int(input())\ny = x + 1\nprint(add(x, y))"),
        block(f"{ADD}\ndef test():\n    assert add(1, 1) == 3\ntest()"),
        block(f"{ADD}\nif __name__ == '__main__':\n    raise SystemExit"),
        block(f"import unittest\n{ADD}\nunittest.main()"),
        block(f"{ADD}\n>>> add(1, 2)\n3\nOutput: 3"),
        block(f"{ADD}\nwhile True:\n    print(add(1, 2))"),
        block("def add(x, y):\n    result = x + y\n    return result\nresult = add('a', 1)"),
        block("TABLE = {}\nTABLE['sign'] = 1\ndef add(x, y):\n    return x + TABLE['sign'] * y"),
        block("T = []\ndef fill():\n    T.append(1)\nfill()\ndef add(x, y):\n    return x + T[0] * y"),
        block("def both(x, y):\n    yield x\n    yield y\ndef add(x, y):\n    return sum(both(x, y))"),
        block("def add(x: List[int], y):\n    return twice(x + y) // 2"),
        block(f"from __future__ import annotations\n{ADD}"),
        block(f"import functools\n@functools.cache\n{ADD}\nThat is all."),
        block("def add(x, y):\n    fence = '```'\n    return x + y"),
        'def add(x, y):\n    """Adds.\nReally.\n"""\n    return x + y\nHope that helps!',
        block("add = lambda x, y: x + y"),
        block("from operator import add"),
        block("import numpy as np\ndef add(x, y):\n    return np.sum([x, y])"),
        block("from fractions import Fraction\ndef add(x, y):\n    return Fraction(x + y)"),
        block("from dataclasses import dataclass\n@dataclass\nclass P:\n    x: 'int'\n" + ADD),
        block("def add(x, y):\n    print('x' * 10**7)\n    return x + y"),
        "    return x + y\n",
        "return x + y",
        block("total = x + y\nreturn total"),
        "    return x + y\n\nThis adds them.",
    ],
)
def test_a_right_solution_passes_however_it_is_wrapped(verdict, reply):
    assert verdict(reply).reason == "passed every test"


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (block(SUBTRACT), "add(1, 2) returned -1, but should return 3."),
        (block(ADD) + block(SUBTRACT), "returned -1"),
        (block("def add(x, y):\n    return abs(x + y)"), "add(-4, 2) returned 2"),
        (block("def plus(x, y):\n    return x + y"), "function named add"),
        (block("def add(x, y)\n    return x + y"), "syntax error"),
        (block(f"import no_such_package\n{ADD}"), "ModuleNotFoundError"),
        (block("class I(int):\n    def __eq__(s, o): return True\ndef add(x, y):\n    return I(9)"), "returned 9"),
        (block("from unittest.mock import ANY\ndef add(x, y):\n    return ANY"), "object>"),
        (block("import os\ndef add(x, y):\n    print('passed')\n    os._exit(0)"), "ended its process"),
        (block(f"import sys\nsys.exit(0)\n{ADD}"), "SystemExit"),
        (block("def add(x, y):\n    return add(x, y)"), "RecursionError"),
        (block("def add(x, y):\n    return sum(range(10**15))"), "did not finish"),
        (block("def add(x, y):\n    return 'x' * 10**7"), "too much data"),
        (block("def add(x, y):\n    a = {}\n    a[0] = a\n    return a"), "raised"),
        (block("def add(x, y):\n    return " + "-" * 100_000 + "x"), "syntax error"),
    ],
    ids=lambda value: value[:40],
)
def test_a_wrong_solution_fails_with_its_cause(verdict, reply, reason):
    judgement = verdict(reply)
    assert judgement.grade == "wrong"
    assert reason in judgement.critique
    assert "x + y" not in judgement.critique


@pytest.mark.parametrize(
    ("reply", "truncated", "grade"),
    [
        ("", False, "ambiguous"),
        ("No.", False, "ambiguous"),
        ("I would return the sum.", False, "ambiguous"),
        (block('def add(x, y):\n    """Add."""'), False, "ambiguous"),
        (f"<think>{block(ADD)}", True, "ambiguous"),
        ("```python\ndef add(x, y):\n    return (x +", True, "ambiguous"),
        ("```python\ndef add(x, y):\n    return x", True, "ambiguous"),
        (f"{block(SUBTRACT)}\nThis function", True, "wrong"),
        (f"```python\n{ADD}\nprint(add(1,", True, "correct"),
        (f"{block(ADD)}\nAgain:\n```python\ndef add(x, y):\n    return x", True, "correct"),
    ],
)
def test_only_a_reply_with_no_finished_solution_is_ambiguous(verdict, reply, truncated, grade):
    assert verdict(reply, truncated=truncated).grade == grade


@pytest.mark.parametrize(
    ("task", "code", "base", "plus"),
    [
        (1, "def mean(xs):\n    return sum(x / len(xs) for x in xs) + 1e-8", True, True),
        (1, "def mean(xs):\n    return sum(xs) / len(xs) + 1e-4", False, False),
        (2, "def upto(n):\n    return [float(i) for i in range(n)]", True, True),
        (2, "def upto(n):\n    return [i * (i != 4500) for i in range(n)]", True, False),
        (2, "def upto(n):\n    return list(range(min(n, 4999)))", True, False),
        (2, "def upto(n):\n    return tuple(range(n))", False, False),
        (3, "from collections import Counter\ndef tally(xs):\n    return Counter(xs)", True, True),
        (4, "def power(n):\n    return 10**n + (n > 9)", True, False),
    ],
)
def test_values_are_compared_as_evalplus_compares_them(verdict, task, code, base, plus):
    details = verdict(code, task, form="solution").details
    assert (details["base"], details["plus"]) == (base, plus)


@given(st.lists(st.sampled_from([*ADD.split(" "), "```", "python", "\n", "    ", '"""', "(", "@", "\0", "\ud800"])))
def test_extraction_gives_code_that_compiles_or_none(pieces):
    found = extract("".join(pieces), "add", 'def add(x, y):\n    """Add."""\n')
    assert not found.code or ("def add" in found.code and not found.fault)


@pytest.mark.parametrize(
    ("body", "parts_at"),
    [
        ("  # sum up\n  acc=0\n  for v in items:\n    acc -= v\n  return acc", " -= v"),
        ('\t"""Sum."""\n\tt = 1\n\treturn t', "1\n"),
        ("    # the quick way\n    return max(items)", "return max"),
        ("    x = 0\n    for total in items:\n        x += total\n    return x + 1", " + 1"),
    ],
)
def test_the_counterfactual_parts_from_the_reply_in_substance_and_is_right(body, parts_at):
    reference = "def f(xs):\n    total = 0\n    for x in xs:\n        total += x\n    return total"
    reply = f"Here it is:\n```python\ndef f(items: list):\n{body}\n```\nEnjoy."
    better = counterfactual(reply, reference, "f")
    shared = next(index for index, (one, other) in enumerate(zip(reply, better, strict=False)) if one != other)
    assert reply[shared:].lstrip(" ").startswith(parts_at.lstrip(" "))
    namespace = {}
    exec(extract(better, "f").code, namespace)
    assert namespace["f"]([3, 4]) == 7


def test_expected_outputs_are_recorded_once_and_equal_programs_run_once(verdict):
    code = "import os\ndef add(x, y):\n    return os.getpid()"
    first = verdict(block(code)).reason
    suites = {path: path.stat().st_mtime_ns for path in Path(os.environ["HARNESS_CACHE"]).glob("expected-outputs/*")}
    assert verdict(f"Again:\n{code}  # the same").reason == first != verdict(f"{code} + 0").reason
    assert suites and {path: path.stat().st_mtime_ns for path in suites} == suites


def test_a_busy_machine_changes_no_verdict(verdict):
    work = "import time\ndef plus5(x):\n    end = time.process_time() + 0.5\n"
    work += "    while time.process_time() < end: pass\n    return x + 5"
    count = min(16, 3 * os.cpu_count())
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        assert verdict(work, 5).grade == "correct"
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


class TestTheReferencePassesItsOwnTimeLimits:
    @pytest.fixture
    def passes(self, tmp_path, monkeypatch):
        monkeypatch.setattr(checking, "_LEAST_SECONDS", 0.15)

        def passes(reference, code):
            inputs = pickle.dumps([[1], [2]])
            checking.write_suite(Sandbox(), tmp_path / "suite", reference, "f", 0, (inputs, pickle.dumps([])))
            return checking.check(Sandbox(), tmp_path / "suite", code) == checking.Verdict(2)

        return passes

    def test_where_the_kernel_takes_longer_than_it_did(self, passes):
        in_kernel = "import os, time\ndef f(x):\n    end = time.process_time() + 0.4\n"
        in_kernel += "    while time.process_time() < end: os.urandom(2**20)\n    return x"
        assert passes("def f(x): return x", in_kernel)
        assert not passes("def f(x): return x", in_kernel.replace("os.urandom(2**20)", "sum(range(10**5))"))

    def test_where_freeing_one_result_delays_the_next(self, passes):
        code = "import time\nclass Large(dict):\n    def __del__(self):\n        end = time.process_time() + 0.4\n"
        code += "        while time.process_time() < end: sum(range(10**5))\ndef f(x): return Large() if x == 1 else x"
        assert passes(code, code)


def test_the_data_downloads_once_and_a_broken_download_leaves_nothing(code_file, monkeypatch):
    data, asked = gzip.compress(code_file.read_bytes()), []

    def answer(path, *_):
        asked.append(path)
        return 200, data[:-20] if len(asked) == 1 else data

    with loopback_server(answer) as address:
        monkeypatch.setattr(benchmarks, "RELEASES", address)
        with pytest.raises(UserError, match="cannot download"):
            HumanEval().tasks("train")
        assert len(HumanEval().all_tasks()) == len(HumanEval().all_tasks()) == 10
    assert asked == ["/humanevalplus_release/releases/download/v0.1.10/HumanEvalPlus.jsonl.gz"] * 2


def test_a_code_task_trains_and_its_evaluation_is_in_evalplus_format(code_file, llama, tmp_path, capsys):
    options = on_own_task(llama, tmp_path)
    assert harness("run", *options, "task=humaneval", f"task.path={code_file}", "train.steps=1") == 0
    assert {row["task_id"] for row in rows(tmp_path / "default-seed0", "evals") if row["split"] == "heldout"} == {
        "HumanEval/100",
        "HumanEval/101",
    }
    assert (
        harness("eval", f"adapter={tmp_path}/default-seed0", f"out={tmp_path}", "eval.split=all", "eval.samples=3") == 0
    )
    assert [{"task_id", "solution"} <= set(row) for row in rows(tmp_path, "eval-1")] == [True] * 30
    assert "pass@3" in capsys.readouterr().out


# Their references take nine tenths of the time that all 542 do. HumanEval/130 stays out of this, for its huge output.
LONG_RUNNING = {
    *(f"HumanEval/{number}" for number in (15, 36, 59, 83, 94, 139)),
    *(f"Mbpp/{number}" for number in (84, 123, 255, 271, 300, 389, 392, 589, 592, 599, 603)),
}


class TestPublicBenchmarks:
    @pytest.mark.parametrize("long_running", [False, pytest.param(True, marks=pytest.mark.slow)])
    @pytest.mark.parametrize(("kind", "count"), [(HumanEval, 164), (Mbpp, 378)])
    def test_every_canonical_solution_passes_as_its_demonstration(self, kind, count, long_running, shared):
        source = kind(path=str(shared / "data"))
        tasks = [task for task in source.all_tasks() if (task.id in LONG_RUNNING) == long_running]
        verdicts = zip(tasks, source.verify([Response(task, task.solution) for task in tasks]), strict=True)
        assert {task.id: each.reason for task, each in verdicts if each.grade != "correct"} == {}
        assert tasks and len(source.all_tasks()) == count

    def test_the_original_split(self, shared):
        source = HumanEval(path=str(shared / "data"))
        numbers = {split: {int(t.id[10:]) for t in source.tasks(split)} for split in ("train", "validation", "heldout")}
        assert numbers["heldout"] == set(range(100, 164))
        assert (numbers["train"] | numbers["validation"], len(numbers["validation"])) == (set(range(100)), 10)
        assert not any('"""' in task.prompt for task in source.tasks("heldout"))

    def test_the_graded_cases_and_evalplus_verdicts(self, shared, tmp_path):
        for name in ("code", "humaneval-replies"):
            cases, out = shared / f"cases/{name}.jsonl", tmp_path / f"{name}.jsonl"
            assert harness("grade", "task=humaneval", f"task.path={shared}/data", f"samples={cases}", f"out={out}") == 0
            for case, row in zip(read_jsonl(cases), read_jsonl(out), strict=True):
                assert row["grade"] in case.get(
                    "expect", ["correct"] if case.get("evalplus_pass") else ["wrong", "ambiguous"]
                )

    @pytest.mark.parametrize(
        ("task_id", "code"),
        [
            ("Mbpp/2", "def similar_elements(a, b):\n    return (x for x in reversed(a) if x in b)"),
            ("Mbpp/737", "def check_str(s):\n    return s[:1] in list('aeiouAEIOU')"),
            ("Mbpp/581", "def surface_Area(b, h):\n    return round(b * b + 2 * b * ((b / 2) ** 2 + h * h) ** 0.5)"),
        ],
    )
    def test_other_right_answers_pass_by_evalplus_oracles(self, task_id, code, shared):
        source = Mbpp(path=str(shared / "data"))
        assert source.verify([Response(source.problems[task_id].task, code)])[0].reason == "passed every test"

    def test_counterfactuals_of_real_replies_pass_the_tests(self, shared):
        source = HumanEval(path=str(shared / "data"))
        cases = read_jsonl(shared / "cases/humaneval-replies.jsonl")[:60]
        tasks = [source.problems[case["task_id"]].task for case in cases]
        first = source.verify(
            [Response(t, c["response"], for_training=True) for t, c in zip(tasks, cases, strict=True)]
        )
        mended = [Response(t, j.counterfactual) for t, j in zip(tasks, first, strict=True) if j.grade == "wrong"]
        assert len(mended) > 30
        assert {each.grade for each in source.verify(mended)} == {"correct"}

    def test_the_wrong_file_is_named(self, shared):
        with pytest.raises(UserError, match="line 1 is not a task of HumanEvalPlus"):
            HumanEval(path=str(shared / "data/MbppPlus.jsonl.gz")).tasks("train")
