"""reasoning-gym's generators as tasks."""

import pickle
from collections import Counter
from itertools import combinations

import pytest
from reasoning_gym.factory import DATASETS
from support import composed, description, harness, on_own_task, read_jsonl, rows

from harness.errors import UserError
from harness.records import Response
from harness.tasks.gym import GymTasks, generators
from harness.tasks.splits import prompt_key
from harness.training.constant_reply import best_constant_reply

SPLITS = ("train", "validation", "heldout")
EVALUATE_THE_ANSWER = {
    *("binary_matrix", "countdown", "intermediate_integration", "n_queens", "polynomial_multiplication"),
    *("puzzle24", "simple_integration", "spiral_matrix", "string_insertion"),
}


def gym(name, size=40, **settings):
    return GymTasks(name=name, size=size, workers=1, **settings)


def grades(source, task, *replies):
    return [verdict.grade for verdict in source.verify([Response(task, reply) for reply in replies])]


def test_every_generator_makes_a_question_whose_own_answer_earns_full_marks_or_is_refused():
    refused = {}
    confined = set()
    for name in DATASETS:
        generator = generators.Generator(name, "{}", seed=0, size=1)
        try:
            [item] = generators.generate(generator, 0, 1)
        except UserError as error:
            refused[name] = str(error)
            continue
        if generators.runs_answers_as_code(generator):
            confined.add(name)
        if item.answer:
            assert generators.dataset_of(generator).score_answer(item.answer, pickle.loads(item.entry)) == 1, name
    assert len(DATASETS) == 106
    assert list(refused) == ["composite"] and "task.name=[a,b]" in refused["composite"]
    assert confined >= EVALUATE_THE_ANSWER


def test_no_question_crosses_splits_whatever_the_seed_size_or_mixture():
    easy = {"max_terms": 2, "max_digits": 1}  # 200 questions in all, so that most come again
    sources = [gym("chain_sum", 150, options=easy), gym("chain_sum", 100, options=easy, seed=1)]
    sources.append(gym(["products", "chain_sum"], 60, options={"chain_sum": easy}, seed=2))
    seen = {split: {prompt_key(task.prompt) for each in sources for task in each.tasks(split)} for split in SPLITS}
    assert all(seen[one].isdisjoint(seen[other]) for one, other in combinations(SPLITS, 2))
    prompts = [task.prompt for task in sources[0].all_tasks()]
    assert len(prompts) == len(set(prompts)) < 150
    assert [task.domain for task in sources[2].tasks("heldout")[:4]] == ["products", "chain_sum"] * 2


def test_neighbouring_seeds_give_other_questions():
    first, second = ({task.prompt for task in gym("gcd", seed=seed).all_tasks()} for seed in (0, 1))
    assert first.isdisjoint(second)


def test_the_answer_is_read_out_of_the_reply_and_brevity_earns_nothing():
    source = gym("lcm")
    task = source.tasks("train")[0]
    right = [
        task.answer,
        f"<answer>{task.answer}</answer>",
        f"Let me work it out in full. The answer is {task.answer}.",
    ]
    replies = [*right, f"{task.answer}0", f"<answer>1</answer> <answer>{task.answer}</answer>", ""]
    verdicts = source.verify([Response(task, reply) for reply in replies])
    assert [verdict.grade for verdict in verdicts] == ["correct"] * 3 + ["wrong", "ambiguous", "ambiguous"]
    assert [verdict.earned for verdict in verdicts] == [1, 1, 1, 0, 0, 0]


def test_a_second_right_answer_counts_and_partial_marks_do_not():
    source = gym("prime_factorization")
    task = next(task for task in source.all_tasks() if len(set(task.answer.split(" × "))) > 2)
    factors = task.answer.split(" × ")
    not_prime = " × ".join([str(int(factors[0]) * int(factors[1])), *factors[2:]])  # for which the scorer gives 0.5
    assert grades(source, task, "Answer: " + " × ".join(reversed(factors)), not_prime) == ["correct", "wrong"]


def test_a_scorer_that_accepts_any_text_is_not_believed():
    source = gym("game_of_life_halting", options={"grid_size_x": 8, "grid_size_y": 8, "max_simulation_steps": 3})
    task = next(task for task in source.all_tasks() if task.answer == "True")
    assert grades(source, task, "True", "False") == ["correct", "wrong"]


def test_a_decimal_may_be_rounded_and_not_cut_short():
    source = gym("coin_flip")
    task = next(task for task in source.all_tasks() if len(task.answer) > 9 and float(task.answer) > 0.1)
    replies = (f"It is {float(task.answer):.5f}.", "The probability is 0.", "<answer>0</answer>")
    assert grades(source, task, *replies) == ["correct", "wrong", "wrong"]


@pytest.mark.parametrize("name", ["circuit_logic", "color_cube_rotation", "complex_arithmetic", "spell_backward"])
def test_replies_that_fool_a_scorer_are_not_correct(name):
    source = gym(name)
    for task in source.all_tasks()[:6]:
        tricks = (
            task.prompt,
            "<answer>nan</answer>",
            f"<answer>1{task.answer}</answer>" if task.answer.isdigit() else task.answer * 2,
        )
        assert "correct" not in grades(source, task, *tricks)
        assert grades(source, task, task.solution) == ["correct"]


def test_a_task_without_a_reference_has_no_demonstration_and_is_still_graded():
    source = gym("graph_color")
    task = source.tasks("train")[0]
    one_colour = str({str(vertex): 1 for vertex in range(10)}).replace("'", '"')
    [verdict] = source.verify([Response(task, one_colour)])
    assert (task.solution, verdict.grade, verdict.demonstration, verdict.counterfactual) == ("", "wrong", None, None)


def test_an_answer_that_the_scorer_runs_as_python_stays_in_the_sandbox(tmp_path):
    source = gym("spiral_matrix", options={"max_n": 3})
    task = source.tasks("train")[0]
    as_list = f"<answer>[{task.answer.replace(' ', ', ')}]</answer>"
    writes = f"<answer>open({str(tmp_path / 'escaped')!r}, 'w')</answer>"
    verdicts = source.verify([Response(task, text) for text in (writes, "__import__('os')._exit(0)", as_list)])
    assert [verdict.grade for verdict in verdicts] == ["wrong"] * 3
    assert "ended its process" in verdicts[1].reason
    assert not (tmp_path / "escaped").exists()


def test_the_constant_reply_is_scored_by_the_generator(tokenizer):
    source = gym("syllogism", 100)
    tasks = source.all_tasks()
    [(_, count)] = Counter(task.answer for task in tasks).most_common(1)
    assert best_constant_reply(source, tasks, tokenizer)["accuracy"] == pytest.approx(count / len(tasks))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("chainsum", {}, "Did you mean chain_sum"),
        ("gcd", {"options": {"max_val": 3}}, "gcd has no option max_val, only min_numbers"),
        ("gcd", {"options": {"min_value": 9, "max_value": 3}}, "gcd refuses them"),
        ("gcd", {"size": 2}, "too few for three splits"),
        (["gcd", "gcd"], {}, "distinct"),
    ],
)
def test_mistakes_are_named(name, settings, message):
    with pytest.raises(UserError, match=message):
        gym(name, **settings).tasks("train")


def test_a_run_mixes_generators_as_domains_with_their_own_options(llama, tmp_path):
    task = ["task=gym", "task.name=[chain_sum,gcd]", "task.size=60", "task.options.gcd.max_value=20", "task.workers=1"]
    assert harness("run", *on_own_task(llama, tmp_path), *task, "arm=sft_reference") == 0
    [run] = tmp_path.glob("*-seed0")
    evals = rows(run, "evals")
    assert {row["domain"] for row in evals} == {"chain_sum", "gcd"}
    numbers = [word.strip(",.") for row in evals if row["domain"] == "gcd" for word in row["prompt"].split()]
    assert 10 < max(int(word) for word in numbers if word.isdigit()) <= 20
    assert description(run)["status"] == "finished"


def test_an_adapter_is_scored_on_the_preset_that_is_named_and_not_on_its_own_generator(llama, tmp_path):
    task = ["task=gym", "task.name=gcd", "task.size=40", "task.workers=1", "arm=sft_reference", "eval.limit=0"]
    assert harness("run", *on_own_task(llama, tmp_path), *task, "train.steps=1") == 0
    scoring = [f"adapter={tmp_path}/sft_reference-seed0", "eval.limit=2", f"out={tmp_path}"]
    assert harness("eval", *scoring, "task=gym_small", "task.workers=1") == 0
    assert [row["domain"] for row in read_jsonl(tmp_path / "eval-1.jsonl")] == ["chain_sum", "products"]


def test_the_preset_has_open_answers():
    [setup] = composed("task=gym_small", "task.workers=1")
    tasks = setup.source.tasks("heldout")
    domains = Counter(task.domain for task in tasks)
    assert len(domains) >= 6
    for domain, size in domains.items():
        answers = Counter(task.answer for task in tasks if task.domain == domain)
        assert max(answers.values()) < 0.15 * size, domain
