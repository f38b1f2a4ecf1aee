"""The answer reader: it rewards no reply that does not commit to the right answer, and calls no right one wrong."""

import gzip
import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_jsonl, write_jsonl

from harness.records import Response, Task
from harness.tasks.code.benchmarks import HumanEval
from harness.tasks.logic import LogicTasks
from harness.tasks.reading import answer_ballots, grade_answers
from harness.tasks.user_file import Columns, FileTasks

ACCEPTED = {"right": {"correct"}, "wrong": {"wrong"}, "ambiguous": {"ambiguous"}, "unrewarded": {"wrong", "ambiguous"}}
REPLIES = {
    ('math', 'What is 6*7?', '42'): {
        "right": [
            "Ответ: 42", "42.", "It is 42!", "**42**", "forty-two", "6 x 7 = 42",
            "The answer is 48. Wait, no, 6*7 = 42.", "The answer is: \n\n$$42$$", "\\[\n6 \\times 7 = 42\n\\]",
            "Final Answer: The final answer is $\\boxed{42}$. I hope it is correct.",
            "The answer is 42. I hope this helps! Let me know if you could use more.",
            "The answer is 42, as 6 groups of 7 make 42.", "x = 42",
            "The product of 6 and 7 is 42, which is also 2 * 21.", "analysisWe need 6*7. Maybe 48.assistantfinal42",
            "<|channel|>analysis<|message|>The answer is 48?<|end|><|start|>assistant<|channel|>final<|message|>42",
            "`42`", "Answer = 42", '"42"', "(42)", "The answer is [42]", "+42", "- 42", "The answer is 4.2e1",
            "The answer is 042", "6 times 7 is 42. 6 times 8 is 48.", "I'm not sure, but the answer is 42.",
            "Result: 42", "The answer is 42\\.", "42 is the answer.", "**Answer**\n42", "### Final Answer\n\n**42**",
            "The answer is \\( \\mathbf{42} \\).", "\\boxed{\\text{42}}", "\\boxed{\\text{The answer is 42}}",
            "\\boxed{42.}", "\\boxed{x=42}", "<answer>42</answer>\n<reasoning>Six sevens, so not 48.</reasoning>",
            '{"why": "6 rows of 7", "answer": 42}', "<thinking>The answer is 48.</thinking>42",
        ],
        "wrong": [
            "-42", "42.0000001",
        ],
        "unrewarded": [
            "6*7", "\\boxed{6 \\times 7}", "Between 40 and 42.", "The answer is between 42 and 50",
            "The answer is at least 42", "42 or so, maybe 43", "The answer is 42 (or 43).",
            "The answer is 42.\nOr maybe 43.", "The answer is 42. Actually, it is 48.", "The answer is 42-45",
            "The answer is 42 to 45", "The answer is 42/43", "Answer: 41; 42; 43", "Answer: 42; 43",
            "Answer: 42 43 44", "Answer:\n- 42\n- 43\n- 44", "41\n42\n43", "The answer is > 42", "\\boxed{x > 42}",
            "\\boxed{x \\neq 42}", "The answer is less than 42.", "The answer is 42k", "The answer is 42 factorial",
            "The answer is the square root of 42.", "The answer is half of 42.", "The answer is 42 times 2.",
            "The answer is twice 42.", "Is it 42?", "<|channel|>analysis<|message|>The answer is 42.<|end|>",
            "The answer is 42 if you multiply, or 13 if you add.", "\\boxed{41, 42}", "\\boxed{41}\\boxed{42}",
        ],
    },
    ('auto', 'Who wrote Hamlet?', 'William Shakespeare'): {
        "right": [
            "Hamlet was written by William Shakespeare in about 1600.", "William Shakespeare wrote Hamlet.",
            "It was William Shakespeare.", "william shakespeare",
            'The tragedy "Hamlet" was written by the English playwright William Shakespeare.',
            "Answer: William Shakespeare (1564-1616)", "\\boxed{\\text{William Shakespeare}}",
        ],
        "wrong": [
            "Christopher Marlowe",
        ],
        "ambiguous": [
            "Shakespeare",
        ],
        "unrewarded": [
            "Either Marlowe or William Shakespeare.", "Christopher Marlowe wrote Hamlet, not William Shakespeare.",
            "Christopher Marlowe wrote Hamlet. William Shakespeare wrote Macbeth.",
            "Marlowe, Jonson, William Shakespeare, Milton", "William Shakespeare? No idea.",
            "Hamlet was written by Marlowe, a friend of William Shakespeare.", "Marlowe\nJonson\nWilliam Shakespeare",
        ],
    },
    ('auto', 'What is the capital of the USA?', 'Washington, D.C.'): {
        "right": [
            "The capital is Washington, D.C.", "Washington DC", "It is Washington, D.C. It lies on the Potomac.",
        ],
        "wrong": [
            "New York",
        ],
        "ambiguous": [
            "Washington",
        ],
    },
    ('auto', 'What colour is the sky?', 'blue'): {
        "right": [
            "The sky is blue.", "Blue!", "The sky appears blue because of Rayleigh scattering.",
            "On a clear day the sky is usually blue.",
        ],
        "wrong": [
            "The sky is green.",
        ],
        "unrewarded": [
            "red green blue", "It is blue, red, green, yellow", "The sky is blue or green.", "The sky is not blue.",
            "The sky is green and the sea is blue.", "blue and green",
        ],
    },
    ('auto', 'What gas do plants absorb?', 'carbon dioxide'): {
        "right": [
            "Plants absorb carbon dioxide.", "Plants absorb carbon dioxide (CO2) from the air.",
        ],
        "wrong": [
            "carbon monoxide",
        ],
        "unrewarded": [
            "Plants absorb oxygen and release carbon dioxide.",
        ],
    },
    ('auto', 'Is 7 prime?', 'Yes'): {
        "right": [
            "yes", "Yes, 7 is prime. It has no other divisors.", "True", "**Yes.** No other number divides it.",
        ],
        "wrong": [
            "No, it is not.", "Answer: no",
        ],
        "unrewarded": [
            "Yes and no.", "Yes or no",
        ],
    },
    ('auto', 'Which is a mammal?\n(a) trout\n(b) whale\n(c) crow', 'b'): {
        "right": [
            "(b)", "b", "B", "The whale is a mammal.", "A whale.", "The answer is b.", "I pick option b", "Not A. B.",
            "I think B is correct.", "A is wrong, so B.", "\\boxed{B}", "\\boxed{\\text{whale}}",
        ],
        "unrewarded": [
            "It is a mammal", "A, B, C", "a) trout\nb) whale\nc) crow", "B and C", "B) trout",
        ],
    },
    ('auto', 'When did WWII end in Europe?', '1945-05-08'): {
        "right": [
            "1945-05-08", "It ended on 1945-05-08.",
        ],
        "wrong": [
            "1945-08-05",
        ],
        "unrewarded": [
            "1932",
        ],
    },
    ('auto', 'Sort 3, 1, 2 in ascending order.', '1, 2, 3'): {
        "right": [
            "1, 2, 3", "The sorted list is 1, 2, 3.", "[1, 2, 3]", "Sorting 3, 1, 2 gives 1, 2, 3.",
        ],
        "wrong": [
            "2, 1, 3",
        ],
        "unrewarded": [
            "3, 1, 2",
        ],
    },
    ('auto', 'Reverse the word "stop".', 'pots'): {
        "right": [
            "pots", 'The reverse of "stop" is "pots".', "p-o-t-s",
        ],
        "wrong": [
            "spot", "stop", '"stop" reversed is "tops"',
        ],
    },
    ('auto', 'Which language did Stroustrup make?', 'C++'): {
        "right": [
            "C++", "He made C++.",
        ],
        "wrong": [
            "C", "C#",
        ],
    },
    ('auto', 'Symbol of potassium?', 'K'): {
        "right": [
            "K", "The symbol of potassium is K.",
        ],
        "wrong": [
            "P", "Po",
        ],
    },
    ('auto', 'Sentiment of: "I hate it". positive or negative?', 'negative'): {
        "right": [
            "Negative", "The sentiment is negative.", "It is not positive.",
        ],
        "wrong": [
            "positive",
        ],
    },
    ('math', 'Expand (x+1)^2', 'x^2+2x+1'): {
        "right": [
            "x^2 + 2x + 1", "x² + 2x + 1", "The result is 1 + 2x + x^2.", "(x+1)^2 = x^2 + 2x + 1",
        ],
        "wrong": [
            "x^2+1",
        ],
        "unrewarded": [
            "(x+1)^2",
        ],
    },
    ('math', 'How long in hours?', '1.5'): {
        "right": [
            "1 1/2", "one and a half hours", "3/2", "1.5 hours (90 minutes)", "$1.50", "1,5",
            "\\boxed{1\\frac{1}{2}}",
        ],
        "wrong": [
            "15",
        ],
    },
    ('math', 'How far?', '5 km'): {
        "right": [
            "5000 m", "5 kilometres", "5", "5km",
        ],
        "wrong": [
            "5 miles",
        ],
    },
    ('math', 'Total?', '1234567'): {
        "right": [
            "1,234,567", "12,34,567", "1'234'567", "1.234.567", "$1,234,567.00", "1_234_567",
        ],
    },
    ('math', 'Solve.', 'x = 3'): {
        "right": [
            "3", "x=3", "So x is 3.",
        ],
        "wrong": [
            "x = 4",
        ],
    },
    ('math', 'Solve.', 'x \\le 3'): {
        "right": [
            "x ≤ 3", "The solution is $x \\leq 3$.", "x <= 3",
        ],
        "wrong": [
            "x < 3",
        ],
    },
    ('math', 'Value?', '\\frac{\\sqrt{2}}{2}'): {
        "right": [
            "1/sqrt(2)", "√2/2", "The value is $\\frac{1}{\\sqrt2} \\approx 0.707$.", "0.707107",
        ],
    },
    ('math', 'Value?', '\\frac{1}{3}'): {
        "right": [
            "1/3 ≈ 0.33", "one third",
        ],
    },
    ("auto", "Who painted The Night Watch?", "Rijn"): {
        "right": ["It was painted by Rembrandt Rijn.", "Only Rijn."],
        "unrewarded": [
            "It is credited to Rijn, but it was actually painted by Vermeer.", "Anyone but Rijn.",
            "There is no way it is Rijn.", "Nothing shows that it is Rijn.",
        ],
    },
    ("math", "Löse x² − 9x + 8 = 0.", "1, 8"): {
        "right": ["Antwort: x₁ = 1, x₂ = 8", "x = 8 und x = 1"],
        "wrong": ["x = 8"],
    },
    ("math", "What is 23 - 15?", "8"): {
        "right": [
            "8. If it had been 23 - 13, the answer would be 10.", "#### 2023\nSubtract.\nAnswer: 8",
            "It is tempting to say the answer is 12, but we must borrow. The result is **8**.",
        ],
        "unrewarded": ["Possible answers:\n- 7\n- 9\n- 8", "23 - 15 = 12. To check, 12 - 4 = 8.", "23 - 15 ≠ 8"],
    },
}  # fmt: skip


def judge(verifier, prompt, answer, text, truncated=False):
    return grade_answers(
        [Response(Task(id="t", prompt=prompt, answer=answer, solution=""), text, truncated)], verifier
    )[0]


@pytest.mark.parametrize("task", REPLIES, ids=lambda task: task[2])
def test_replies_are_graded_as_a_person_would(task):
    graded = [(text, label, judge(*task, text).grade) for label, texts in REPLIES[task].items() for text in texts]
    assert [each for each in graded if each[2] not in ACCEPTED[each[1]]] == []


@pytest.mark.parametrize("task", REPLIES, ids=lambda task: task[2])
def test_a_counterfactual_is_right(task):
    for text in REPLIES[task].get("wrong", ()):
        assert judge(*task, judge(*task, text).counterfactual).grade == "correct", text


@pytest.mark.parametrize(
    ("text", "grade"),
    [
        ("The capital of Peru is Lima, which is located on the", "correct"),
        ("The capital of Peru is Lima. It was founded by Pizarro in", "correct"),
        ("The capital of Peru is Lima", "ambiguous"),
        ("Peru is a country in South America. Its capital is", "ambiguous"),
    ],
)
def test_a_cut_off_reply_counts_once_its_answer_is_whole(text, grade):
    assert judge("auto", "What is the capital of Peru?", "Lima", text, truncated=True).grade == grade


@pytest.mark.parametrize(
    ("prompt", "texts"),
    [
        ("What is the capital of Peru?", ["Lima.", "The capital of Peru is Lima.", "Answer: lima", "It is Quito."]),
        ("Which is a bird?\nA) wren\nB) newt", ["A", "A) wren", "The wren is a bird.", "B"]),
        ("Halve 1.", ["0.5", "It is 1/2.", "\\boxed{\\frac{2}{4}}", "2"]),
    ],
)
def test_spellings_of_one_answer_vote_together_without_a_reference(prompt, texts):
    task = Task(id="t", prompt=prompt, answer="", solution="")
    votes = [ballot.answer for ballot in answer_ballots([Response(task, text) for text in texts], "auto")]
    assert (len(set(votes[:3])), len(set(votes)), None in votes) == (1, 2, False)


PIECES = [
    *'17.,/-$ {}()=%^*\n?:;"é答٣²½',
    "\\boxed{",
    "#### ",
    "answer is ",
    " or ",
    " not ",
    "Lima",
    "B) ",
    "1. ",
    "<think>",
]


@given(st.lists(st.sampled_from(PIECES)), st.sampled_from(["7", "Lima", "B", "yes", "3:15"]), st.booleans())
def test_any_text_gets_a_grade_and_only_a_mention_of_the_answer_is_rewarded(pieces, answer, truncated):
    text = "".join(pieces)
    grade = judge("text" if answer in ("7", "3:15") else "auto", "Which? A) x B) y", answer, text, truncated).grade
    assert grade in ("wrong", "ambiguous") or answer.casefold() in text.casefold()


@given(st.lists(st.integers(0, 999), min_size=2, max_size=5, unique=True), st.sampled_from([", ", " or ", "; ", "\n"]))
def test_no_list_of_numbers_is_rewarded(numbers, separator):
    for opening in ("", "The answer is ", "It could be "):
        for answer in numbers:
            assert (
                judge("math", "How many?", str(answer), opening + separator.join(map(str, numbers))).grade != "correct"
            )


@pytest.mark.parametrize(
    "salad",
    ["true odd 2 tall rich young shy open wet full", "It is true. It is even. It is 2. It is tall. It is open."]
    + [
        separator.join(["true", "even", "2", "tall", "open", "Ann", "cat"]) for separator in (", ", ". ", "\n", " and ")
    ],
)
def test_one_reply_with_every_kind_of_answer_scores_next_to_nothing_on_logic(salad):
    tasks = LogicTasks().tasks("validation")[:300]
    assert sum(each.grade == "correct" for each in LogicTasks().verify([Response(task, salad) for task in tasks])) <= 6


def test_an_index_named_like_a_reasoning_tag_is_code():
    code = "def f(table, reason):\n    return table[reason] + table[THOUGHT]"
    assert Response(Task(id="t", prompt="", answer="", solution=""), code).answer_text == code


def test_each_row_is_read_by_its_own_reference(tmp_path):
    answers = ["9", "n/a", "\\frac{1}{2}", "listen", "(0, 1)", "Add.\n#### 12", "4 July"]
    rows = [{"id": index, "prompt": f"Q{index}?", "answer": answer} for index, answer in enumerate(answers)]
    source = FileTasks(path=str(write_jsonl(tmp_path / "t.jsonl", rows)))
    tasks = sorted(source.all_tasks(), key=lambda task: task.id)
    replies = ["\\boxed{9.0}", "N/A", "0.5", "silent", "(0,1)", "It is 12.", "4 June"]
    grades = [each.grade for each in source.verify(list(map(Response, tasks, replies)))]
    assert grades == ["correct", "correct", "correct", "wrong", "correct", "correct", "wrong"]
    assert {each.grade for each in source.verify([Response(task, task.solution) for task in tasks])} == {"correct"}


class TestSharedCases:
    def test_the_readings(self, shared):
        logic, code = LogicTasks(), HumanEval(path=str(shared / "data"))
        tasks = {task.id: task for source in (logic, code) for task in source.all_tasks()}
        missed = []
        for case in read_jsonl(shared / "cases/readings.jsonl"):
            if case["task"] == "file":
                verdict = judge(case["verifier"], case["prompt"], case["answer"], case["response"])
            else:
                source = logic if case["task"] == "logic" else code
                [verdict] = source.verify([Response(tasks[case["task_id"]], case["response"])])
            if verdict.grade not in case["expect"]:
                missed.append((case["response"], verdict.grade))
        assert missed == []

    @pytest.mark.parametrize(
        ("name", "verifier", "task_id", "text", "grade"),
        [
            ("capitals.csv", "auto", "row-8", "The capital of China is Beijing.", "correct"),
            ("choices.csv", "auto", "row-14", "The correct answer is C) Dublin.", "correct"),
            ("choices.csv", "auto", "row-1", "The correct answer is C) Dublin.", "wrong"),
            ("auto-worked-answers.jsonl", "auto", "row-1", "\\boxed{9}", "correct"),
            ("auto-one-tuple.jsonl", "auto", "row-1", "It comes to 9.", "correct"),
            ("auto-one-na.jsonl", "auto", "a2", "It is 1,250.50 in all.", "correct"),
            ("auto-one-formula.csv", "auto", "row-2", "silent", "wrong"),
            ("auto-zero-padded.jsonl", "auto", "row-1", "9", "correct"),
            ("auto-zero-padded.jsonl", "math", "row-1", "9", "correct"),
            ("nested-answer.parquet", "auto", "row-1", "9", "correct"),
            ("answer-in-one-item-list.jsonl", "auto", "row-1", "9", "correct"),
            ("content-parts.jsonl", "auto", "row-1", "9", "correct"),
        ],
    )
    def test_the_files(self, name, verifier, task_id, text, grade, shared):
        source = FileTasks(path=str(shared / "cases/files" / name), verifier=verifier)
        [task] = [task for task in source.all_tasks() if task.id == task_id]
        assert source.verify([Response(task, text)])[0].grade == grade

    def test_gsm8ks_own_file_works_under_auto(self, shared):
        source = FileTasks(path=str(shared / "data/gsm8k-test.jsonl.gz"), columns=Columns(prompt="question"))
        replies = [Response(task, f"So it is {task.answer.rpartition('#### ')[2]}.") for task in source.all_tasks()]
        assert Counter(each.grade for each in source.verify(replies)) == {"correct": 1319}

    def test_model_solutions_without_their_marked_answer(self, shared):
        agreed = []
        with gzip.open(shared / "data/gsm8k-model-solutions-300.jsonl.gz") as file:
            for row in map(json.loads, file):
                answer = row["ground_truth"].rpartition("A:")[2].strip()
                for reply in (each for each in row.values() if isinstance(each, dict)):
                    steps = re.sub("<<.*?>>", "", reply["solution"]).rpartition("A:")[0]
                    agreed.append(
                        (judge("math", row["question"], answer, steps).grade == "correct") == reply["is_correct"]
                    )
        assert sum(agreed) >= 1185
