"""The maths verifier, and GSM8K."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_jsonl, write_jsonl

from harness.errors import UserError
from harness.records import Response, Task
from harness.tasks.gsm8k import Gsm8k
from harness.tasks.reading import grade_answers, read, symbolic


def verify_maths(responses):
    return grade_answers(responses, "math")


def response(answer, text, truncated=False):
    return Response(Task(id="t", prompt="", answer=answer, solution=""), text, truncated)


def grades(pairs):
    return [each.grade for each in verify_maths([response(*pair) for pair in pairs])]


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ("18", "The answer is 18. That took 3 steps."),
        ("18", "**Final Answer:** $18"),
        ("18", "Answer:\n\n**18 dollars**"),
        ("18", "#### Step 1: Count 4 eggs\nShe has 9.\n#### 2. Multiply by 2\nShe makes 18 dollars."),
        ("18", "#### Final Answer\n18 (from 9 * 2)"),
        ("18", "The answer is 9 * 2 = 18 dollars, because 9 are left."),
        ("18", "The answer is 18, not 16."),
        ("18", "The answer is not 16. It is 18."),
        ("18", "The answer is 16. Wait, I forgot two. The answer is 18."),
        ("18", "The answer is eighteen."),
        ("18", "Each answer is worth 2, and 8 * 2 points/answer = 16. The answer is 18."),
        ("18", "<answer>18</answer> in 2 ways"),
        ("18", "It costs $5 and then $13, so $18 in all."),
        ("18", "So $x = 18$."),
        ("18", "\\[ \\boxed{18 \\text{ eggs}} \\] and again \\boxed{18.0}"),
        ("18", "\\boxed{\\$18}"),
        ("1,080", "She pays 1080."),
        ("1080", "\\boxed{1{,}080}"),
        ("-3", "He is down, at -$3."),
        ("-3", "It is −3 degrees"),
        ("3", "That leaves 10-7 = 3"),
        ("3", "They meet at 3:00."),
        ("50", "The answer is 50%."),
        ("0.5", "The answer is 50\\%"),
        ("0.5", "The answer is .5"),
        ("2.5", "It takes 2 1/2 hours."),
        ("1500000", "About 1.5 million people."),
        ("1/3", "\\boxed{0.333333}"),
        ("8", "It comes to 2^3 in all."),
        ("\\frac{1}{2}", "It is \\frac{2}{4} of the cake."),
        ("2\\sqrt{2}", "The answer is sqrt(8)."),
        ("x^2+2x+1", "We get \\((x+1)^2\\)."),
        ("1,-2", "The roots are \\boxed{-2} and \\boxed{1}."),
        ("\\left( 3, \\frac{\\pi}{2} \\right)", "\\boxed{(3,\\pi/2)}"),
        ("90^\\circ", "The angle is 90 degrees."),
        ("\\text{east}", "The answer is east."),
    ],
)
def test_right_answers(answer, text):
    assert grades([(answer, text)]) == ["correct"]


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ("18", "The answer is 16. Earlier we had 18."),
        ("18", "\\boxed{180}"),
        ("18", "It is 18.5"),
        ("2", "The side is \\sqrt{2} long."),
        ("2", "That is \\frac{1}{2} of it."),
        ("2", "It comes to 2^3 in all."),
        ("5", "The answer is .5"),
        ("1/3", "\\boxed{0.33}"),
        ("0.0000001", "\\boxed{0.0000002}"),
        ("10000000000000001", "10000000000000000"),
        ("(1,2)", "\\boxed{(2,1)}"),
        ("1,-2", "\\boxed{1}"),
    ],
)
def test_wrong_answers_get_a_counterfactual_that_is_right(answer, text):
    [verdict] = verify_maths([response(answer, text)])
    assert verdict.grade == "wrong"
    if answer != "(1,2)" or "boxed" in text:
        assert grades([(answer, verdict.counterfactual)]) == ["correct"]


@pytest.mark.parametrize(
    ("text", "truncated", "reason"),
    [
        ("The answer is 18 or 19.", False, "conflicting answers"),
        ("\\boxed{18} or \\boxed{19}", False, "conflicting answers"),
        ("The answer is unknown.", False, "no answer"),
        ("<think>It is 18.", False, "no answer"),
        ("She has 18", True, "cut off"),
        ("The answer is 18", True, "cut off"),
        ("\\boxed{18", True, "cut off"),
    ],
)
def test_unreadable_replies(text, truncated, reason):
    [verdict] = verify_maths([response("18", text, truncated)])
    assert (verdict.grade, verdict.reason) == ("ambiguous", reason)


@given(
    st.fractions(-(10**7), 10**7, max_denominator=50),
    st.sampled_from(["#### {}", "So it is {} in all.", "\\boxed{{{}}}", "The answer is {}.\nIt took 7 steps."]),
)
def test_a_number_equals_itself_and_not_its_neighbour(number, form):
    text = form.format(f"{int(number):,}" if number.denominator == 1 else number)
    assert grades([(str(number), text), (str(number + Fraction(1, 100)), text)]) == ["correct", "wrong"]


@given(st.lists(st.sampled_from([*"1205.,/-$ {}=%^\n", "\\boxed{", "####", "answer is ", "\\frac", "e9", "or"])))
def test_whatever_is_read_lies_in_the_reply(pieces):
    text = "".join(pieces)
    found = read(response("1", text), "math").finding
    assert isinstance(found, str) or all(text[each.start : each.end] == each.value.written for each in found.answer)


def test_it_works_off_the_main_thread_and_a_hang_is_an_error_and_no_grade(monkeypatch):
    monkeypatch.setattr(symbolic, "CPU_SECONDS", 3)
    pairs = [("\\sqrt{3}", "\\boxed{9^{9^{9^{9}}}}"), ("\\sqrt{12}", "\\boxed{2\\sqrt3}")]
    assert ThreadPoolExecutor().submit(grades, pairs).result() == [None, "correct"]


def gsm_rows(count, start=0):
    return [
        {"question": f"What is {n} + 1?", "answer": f"Add <<{n}+1>>one.\n#### {n + 1}"} for n in range(start, count)
    ]


def test_gsm8k_finds_its_other_file_and_refuses_a_leak(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", gsm_rows(40))
    write_jsonl(tmp_path / "test.jsonl", gsm_rows(50, 40))
    for path in (tmp_path, tmp_path / "train.jsonl", tmp_path / "test.jsonl"):
        source = Gsm8k(path=str(path))
        assert [len(source.tasks(split)) for split in ("train", "validation", "heldout")] == [38, 2, 10]
    assert source.tasks("heldout")[0].solution == "Add one.\nThe answer is 41."
    write_jsonl(tmp_path / "test.jsonl", gsm_rows(50, 39))
    with pytest.raises(UserError, match="gsm8k/train/39"):
        Gsm8k(path=str(tmp_path), seed=1).tasks("train")


def test_gsm8k_reads_the_hubs_parquet_files(tmp_path, monkeypatch):
    def download(repository, name, repo_type):
        assert (repository, repo_type) == ("openai/gsm8k", "dataset")
        pd.DataFrame(gsm_rows(20) if "train" in name else gsm_rows(23, 20)).to_parquet(path := tmp_path / name[5:])
        return path

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert [task.answer for task in Gsm8k().tasks("heldout")] == ["21", "22", "23"]


class TestPublicBenchmarks:
    def test_the_graded_cases(self, shared):
        for case in read_jsonl(shared / "cases/math.jsonl"):
            assert grades([(case["answer"], case["response"])])[0] in case["expect"]

    def test_agreement_with_openais_labels(self, shared):
        with gzip.open(shared / "data/gsm8k-model-solutions-300.jsonl.gz") as file:
            labelled = [
                ((row["ground_truth"].rpartition("A:")[2].strip(), reply["solution"]), reply["is_correct"])
                for row in map(json.loads, file)
                for reply in row.values()
                if isinstance(reply, dict)
            ]
        pairs, labels = zip(*labelled, strict=True)
        assert sum((grade == "correct") == label for grade, label in zip(grades(pairs), labels, strict=True)) >= 1194

    @pytest.mark.parametrize("form", ["$\\boxed{%s}$", "%s", "The answer is $%s$.", "\\boxed{%s\\,}"])
    def test_every_math500_reference_equals_itself(self, form, shared):
        answers = [row["answer"] for row in json.loads((shared / "data/math500.json").read_bytes())]
        assert grades([(answer, form % answer) for answer in answers]) == ["correct"] * 500

    @pytest.mark.parametrize("every", [8, pytest.param(1, marks=pytest.mark.slow)])
    def test_gsm8k_solutions_are_graded_correct(self, every, shared):
        source = Gsm8k(path=str(shared / "data"))
        verdicts = source.verify([Response(task, task.solution) for task in source.all_tasks()[::every]])
        assert [each.grade for each in verdicts] == ["correct"] * ((7473 + 1319) // every)
