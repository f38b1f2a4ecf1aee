from collections import Counter

import logic_solvers
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.records import Grade, Response, Task
from harness.tasks.logic import LogicTasks
from harness.tasks.logic_domains import DOMAINS, MEN, THINGS, WOMEN

SPLITS = ("train", "validation", "heldout")
DIFFICULTIES = range(1, 6)


def verdict(task, text, **flags):
    return LogicTasks().verify([Response(task, text, **flags)])[0]


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
@pytest.mark.parametrize("domain", DOMAINS)
def test_an_independent_solver_finds_exactly_the_one_answer(domain, difficulty):
    source = LogicTasks(difficulty=difficulty, domains=[domain])
    for task in source.tasks("validation") if difficulty > 1 else [t for s in SPLITS for t in source.tasks(s)]:
        question = task.prompt.removeprefix("Question: ").removesuffix("\nAnswer:")
        assert getattr(logic_solvers, domain)(question) == {task.answer}, question
        assert verdict(task, task.solution).grade is verdict(task, task.answer).grade is Grade.CORRECT, task


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_splits_hold_thousands_of_distinct_tasks_and_never_overlap(difficulty):
    source = LogicTasks(difficulty=difficulty)
    assert [len({task.prompt for task in source.tasks(split)}) for split in SPLITS] == [4000, 1000, 2000]
    tasks = [task for split in SPLITS for task in source.tasks(split)]
    assert len({task.prompt for task in tasks}) == len({task.id for task in tasks}) == 7000
    assert Counter(task.domain for task in source.tasks("heldout")[:20]) == dict.fromkeys(DOMAINS, 2)


def test_another_seed_gives_other_tasks_that_were_never_trained_on():
    first, second = LogicTasks(seed=0), LogicTasks(seed=1)
    assert first.tasks("heldout") != second.tasks("heldout")
    assert not {task.prompt for task in first.tasks("train")} & {task.prompt for task in second.tasks("heldout")}


@pytest.mark.parametrize("difficulty", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_no_constant_reply_scores_well(difficulty):
    source = LogicTasks(difficulty=difficulty)
    tasks = source.tasks("heldout")[:500]
    common = [answer for answer, _ in Counter(task.answer for task in tasks).most_common(5)]
    everything = " ".join(sorted({task.answer for task in tasks}))
    for reply in (*common, everything, ""):
        assert sum(verdict(task, reply).grade is Grade.CORRECT for task in tasks) < 0.1 * len(tasks), reply
    assert sum(verdict(task, task.prompt).grade is Grade.CORRECT for task in tasks) < 0.01 * len(tasks)


def question(text, answer, choices=(), off_topic=""):
    return Task(
        id="", prompt=f"Question: {text}\nAnswer:", answer=answer, solution="", choices=choices, off_topic=off_topic
    )


SUM = question("What is 15 + 6?", "21")
HALF = question("What is 14 - 7?", "7")
NEXT = question("What number comes next: 3, 4, 5, 6?", "7")
COUNT = question("How many cats are in this list: cat, dog?", "1")
PARITY = question("Is 17 even or odd?", "odd", ("even", "odd"))
ORDER = question("Ann is taller than Bob. Tom is shorter than Bob. Who is the tallest?", "Ann", WOMEN + MEN, "short")
BOTH = question("Which word is in both sets: {cat, dog} and {dog, frog}?", "dog", THINGS)
TRUTH = question("B is true. C is false. True or false: (B and C)?", "false", ("true", "false"))

READINGS = [
    *(
        (SUM, text, "21")
        for text in ("21", "21.", "**21**", "21.0", "$21$", "twenty-one", "Twenty one.", "15 + 6 = 21")
    ),
    *((SUM, text, "21") for text in (r"\boxed{21}", "#### 21", "Answer:\n21", "**Answer**: 21", "21 = 15 + 6")),
    (SUM, "The sum of 15 and 6 is 21.", "21"),
    (SUM, "21 is the sum of 15 and 6.", "21"),
    (SUM, "It is 21, not 20.", "21"),
    (SUM, "15 + 5 = 20. 20 + 1 = 21.", "21"),
    (SUM, "1. Take 15.\n2. Add 6 to get 21.", "21"),
    (SUM, "The answer is 21. That is 3 times 7.", "21"),
    (SUM, "The answer is 21, which is 3 times 7.", "21"),
    (SUM, "The answer is 20. Wait, the answer is 21.", "21"),
    (SUM, "21\n\nAdd 5 to reach 20, then 1.", "21"),
    (SUM, "<think>The answer is 20.</think>21", "21"),
    (SUM, "21\nUser: What is 2 + 2?\nAssistant: 4", "21"),
    (SUM, "-21", "-21"),
    (SUM, "21.5", "21.5"),
    (SUM, "21/2", "21/2"),
    (SUM, "1,021", "1021"),
    (SUM, "One hundred and twenty-one.", "121"),
    (SUM, "20 or 21", None),
    (SUM, "The answer is 20. The answer is 21.", None),
    (SUM, "Is it 21?", None),
    (SUM, "15 + 6", None),
    (SUM, "I cannot tell.", None),
    (SUM, "<think>It is 21.", None),
    (HALF, "14 - 7 = 7", "7"),
    (HALF, "14 minus 7 is 7.", "7"),
    (HALF, "14-7=7", "7"),
    (HALF, "14 - 7", None),
    (NEXT, "3, 4, 5, 6, 7", "7"),
    (NEXT, "After 6 comes 7.", "7"),
    (NEXT, "The next number is 7, because each is 1 more.", "7"),
    (NEXT, "Each number rises by 1, so the next one is 7.", "7"),
    (NEXT, "The next number is 6.", "6"),
    (COUNT, "One.", "1"),
    (COUNT, "There is one cat.", "1"),
    (COUNT, "Cat is one of the words.", None),
    *(
        (PARITY, text, "odd")
        for text in ("odd", "ODD!", "_odd_", "17 is an odd number.", "17 is not even.", "It isn't even.")
    ),
    (PARITY, "It is odd, not even.", "odd"),
    (PARITY, "Is 17 even or odd? Odd.", "odd"),
    (PARITY, "Even numbers end in 0, 2, 4, 6 or 8. So 17 is odd.", "odd"),
    (PARITY, "17 is even or odd.", None),
    (PARITY, "It is neither even nor odd.", None),
    (ORDER, "ann", "Ann"),
    (ORDER, "Ann is taller than Bob and Tom.", "Ann"),
    (ORDER, "Ann is taller than Bob. Tom is shorter than Bob. Ann is the tallest.", "Ann"),
    (ORDER, "Tom is the shortest, and Ann is the tallest.", "Ann"),
    (ORDER, "Bob is the tallest.", "Bob"),
    (ORDER, "Ann is taller than Bob.", None),
    (ORDER, "Ann, Bob or Tom.", None),
    (BOTH, 'In {cat, dog} and {dog, frog}, it is "dog".', "dog"),
    (BOTH, "cat and dog", None),
    (TRUTH, "B is true. C is false. (B and C) is false.", "false"),
    (TRUTH, "B and C is false.", "false"),
    (TRUTH, "True or false: False", "false"),
    (TRUTH, "C is false.", None),
    (TRUTH, "No.", "false"),
    (PARITY, "17 is not even or odd.", None),
    (BOTH, 'The word "dog" is not in both sets.', None),
    (ORDER, "Bob is not the tallest. Ann is.", "Ann"),
]


@pytest.mark.parametrize(("task", "text", "expected"), READINGS, ids=[text for _, text, _ in READINGS])
def test_answers_are_read_as_a_person_reads_them(task, text, expected):
    judgement = verdict(task, text)
    if expected is None:
        assert judgement.grade is Grade.AMBIGUOUS, judgement
    else:
        assert judgement.reason == f"answered {expected}"
        assert judgement.grade is (Grade.CORRECT if expected == task.answer else Grade.WRONG)


@pytest.mark.parametrize(
    ("text", "grade"),
    [
        ("15 + 6 = 2", Grade.AMBIGUOUS),
        ("15 + 6 = 21", Grade.AMBIGUOUS),
        ("15 + 6 = 21.", Grade.CORRECT),
        ("15 + 5 = 20. Then we add", Grade.AMBIGUOUS),
        ("15 + 6 = 21. This is because 15", Grade.CORRECT),
        (r"We get \boxed{21} and", Grade.CORRECT),
    ],
)
def test_a_cut_off_reply_counts_only_if_its_answer_was_complete(text, grade):
    assert verdict(SUM, text, truncated=True).grade is grade


def test_reasoning_opened_by_the_template_is_not_the_answer():
    assert verdict(SUM, "It is 21.", answer_mark="</think>").grade is Grade.AMBIGUOUS
    assert verdict(SUM, "It is 20.</think>21", answer_mark="</think>").grade is Grade.CORRECT


@pytest.mark.parametrize(
    ("task", "text", "counterfactual"),
    [
        (SUM, "15 + 6 = 20.", "15 + 6 = 21."),
        (SUM, "Twenty.", "Twenty-one."),
        (PARITY, "EVEN", "ODD"),
        (ORDER, "bob", "ann"),
    ],
)
def test_a_wrong_reply_is_corrected_in_its_own_style_without_giving_the_answer_away(task, text, counterfactual):
    judgement = verdict(task, text)
    assert judgement.counterfactual == counterfactual
    assert task.answer not in judgement.critique


WORDS = [
    "not",
    "is",
    "so",
    "answer:",
    "=",
    "1",
    "21",
    "-",
    ",",
    ".",
    "\n",
    "?",
    "odd",
    "even",
    "Ann",
    "one",
    "İ",
    "٣",
    "\u017fix",
]


@given(st.sampled_from([SUM, PARITY, ORDER]), st.lists(st.sampled_from(WORDS) | st.text(max_size=3)), st.booleans())
def test_any_text_gets_a_grade(task, words, truncated):
    assert verdict(task, " ".join(words), truncated=truncated).grade in Grade


def test_train_domains_narrow_training_and_nothing_else():
    narrow, whole = LogicTasks(train_domains=["sets", "parity"]), LogicTasks()
    assert {task.domain for task in narrow.tasks("train")} == {"sets", "parity"}
    assert (narrow.tasks("heldout"), narrow.tasks("validation")) == (whole.tasks("heldout"), whole.tasks("validation"))


@pytest.mark.parametrize("difficulty", range(1, 6))
def test_an_excluded_seed_shares_no_question_with_the_new_heldout_split(difficulty):
    fresh = {task.prompt for task in LogicTasks(difficulty=difficulty, seed=1, exclude_seed=0).tasks("heldout")}
    assert len(fresh) == 1000
    assert not fresh & {task.prompt for task in LogicTasks(difficulty=difficulty).all_tasks()}
