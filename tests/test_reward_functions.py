"""Reward functions as TRL and verl call them, from the call to the report."""

import asyncio
import gzip
import json
import math
from functools import partial
from statistics import fmean

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict
from support import composed, description, harness, on_own_task, read_jsonl, rows, write_jsonl, write_run
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from harness import api
from harness.analysis.mixture import Mixture
from harness.analysis.outcomes import Outcomes
from harness.analysis.verdict import verdict
from harness.config import TaskOptions
from harness.engine.tokenizer import ChatTokenizer
from harness.errors import RunsFailed, UserError
from harness.live_code import texts_in
from harness.records import Response
from harness.runs.folder import RunFolder
from harness.runs.mirror import history
from harness.tasks.adapted import AdaptedTasks
from harness.tasks.functions import load_function
from harness.tasks.user_file import FileTasks
from harness.training.replies import response_to

DRAWS_FIGURES = True
FOR_TRL = """
import asyncio
from trl.rewards import get_repetition_penalty_reward, get_soft_overlong_punishment

repetition = get_repetition_penalty_reward(ngram_size=2)
overlong = get_soft_overlong_punishment(max_completion_len=160, soft_punish_cache=80)

def ends_right(completions, Target, **kwargs):
    return [each[0]["content"].endswith(f"A: {target}") for each, target in zip(completions, Target)]

def hard_only(prompts, completions, meta, **kwargs):
    pairs = zip(prompts, completions, meta)
    return [len(c[0]["content"]) / len(p[-1]["content"]) if m["level"] else None for p, c, m in pairs]

async def lines(completions, log_metric, trainer_state, **kwargs):
    await asyncio.sleep(0)
    log_metric("batch", len(completions))
    return [each[0]["content"].count("\\n") / 10 for each in completions]
"""
SUMS = [{"prompt": f"{n} + 1?", "answer": n + 1} for n in range(60)]


def adapted(folder, records, code, *names, file="tasks.jsonl", **options):
    (folder / "rewards.py").write_text(code)
    path = folder / file
    path.write_text(records) if isinstance(records, str) else write_jsonl(path, records)
    rewards = [name if ":" in name else f"{folder}/rewards.py:{name}" for name in names]
    return AdaptedTasks(FileTasks(path=str(path)), TaskOptions(rewards=rewards, **options), max_steps=10)


def verify(source, *texts, task=0):
    own = sorted(source.all_tasks(), key=lambda each: int(each.id[4:]))[task]
    return source.verify([Response(own, text) for text in texts])


def test_rewards_equal_trls_on_real_replies(llama, shared, tmp_path):
    with gzip.open(shared / "data/gsm8k-model-solutions-300.jsonl.gz") as file:
        problems = list(map(json.loads, file))
    records = [
        {"prompt": [{"role": "user", "content": problem["question"]}], "meta": {"level": number % 3}}
        | {"Target": problem["ground_truth"].rpartition("A: ")[2], "solution": problem["ground_truth"].split()[-1]}
        for number, problem in enumerate(problems)
    ]
    names = ["ends_right", "hard_only", "lines", "repetition", "overlong", "trl.rewards:think_format_reward"]
    weights = [2, -0.5, 1, 0.3, 1, 1]
    source = adapted(tmp_path, records, FOR_TRL, *names, reward_weights=weights)
    raw = AutoTokenizer.from_pretrained(llama)
    tokenizer = ChatTokenizer(raw, [1, 3])
    tasks = {task.id: task for task in source.all_tasks()}
    solutions = [(n, own[model]["solution"]) for n, own in enumerate(problems) for model in own if "b_" in model]
    # Some get a reasoning block, and most a control token.
    marked = [
        (n, f"<think>{text}</think>" if n % 7 == 0 else text.replace("\n", "<|start|>\n", 1)) for n, text in solutions
    ]
    pairs = [(number, [*raw.encode(text, add_special_tokens=False), 3]) for number, text in marked]
    ours = source.verify([response_to(tasks[f"row-{n + 1}"], tuple(ids), False, tokenizer) for n, ids in pairs])

    functions = [load_function(name if ":" in name else f"{tmp_path}/rewards.py:{name}", "") for name in names]
    config = GRPOConfig(output_dir=str(tmp_path), use_cpu=True, bf16=False, report_to=[], reward_weights=weights)
    dataset = Dataset.from_list(records)
    trainer = GRPOTrainer(model=str(llama), reward_funcs=functions, args=config, train_dataset=dataset)
    inputs = [records[number] for number, _ in pairs]
    ids = [own for _, own in pairs]
    texts = trainer.processing_class.batch_decode(ids, skip_special_tokens=True)
    completions = [[{"role": "assistant", "content": text}] for text in texts]
    theirs = trainer._calculate_rewards(inputs, [row["prompt"] for row in inputs], completions, ids)

    assert len(ours) == 1200
    for column, name in enumerate(ours[0].details["rewards"]):
        values = [math.nan if (value := each.details["rewards"][name]) is None else value for each in ours]
        assert values == pytest.approx(theirs[:, column].tolist(), abs=1e-5, nan_ok=True), name
        assert len(set(values)) > 1
    assert [each.earned for each in ours] == pytest.approx((theirs * trainer.reward_weights).nansum(1), abs=1e-5)


def test_trls_accuracy_reward_works_on_plain_prompts(tmp_path):
    source = adapted(tmp_path, SUMS, "", "trl.rewards:accuracy_reward")
    right, wrong = verify(source, r"\boxed{1}", r"\boxed{2}")
    assert (right.earned, wrong.earned, wrong.details["reward_extras"]["accuracy_reward/gold_parsed"]) == (
        1,
        0,
        "[1, '1']",
    )


ECHO = """
def echo(completions, log_extra, **given):
    log_extra("given", [{name: values[0] for name, values in given.items() if isinstance(values, list)}])
    log_extra("completion", completions)
    return [0]
"""


def test_a_csv_gives_its_numbers_as_numbers_under_its_own_names(tmp_path):
    text = "Prompt;Answer;Code;Weight;Note\n" + "".join(f"q{n};{n};00{n};1.5;\n" for n in range(9))
    [verdict] = verify(adapted(tmp_path, text, ECHO, "echo", file="t.csv"), "hi", task=3)
    given = verdict.details["reward_extras"]["echo/given"]
    assert [given[name] for name in ("prompts", "Answer", "Code", "Weight", "Note")] == ["q3", 3, "003", 1.5, None]
    assert verdict.details["reward_extras"]["echo/completion"] == "hi"


@pytest.mark.parametrize(
    ("options", "prompt"),
    [
        ({"reward_format": "messages", "system_prompt": "Hi."}, [("system", "Hi."), ("user", "0 + 1?")]),
        ({"reward_format": "messages", "prompt_template": "Q: {prompt}"}, [("user", "Q: 0 + 1?")]),
    ],
)
def test_prompts_as_messages_are_what_the_model_read(options, prompt, tmp_path):
    [verdict] = verify(adapted(tmp_path, SUMS, ECHO, "echo", **options), "hi")
    extras = verdict.details["reward_extras"]
    assert [(turn["role"], turn["content"]) for turn in extras["echo/given"]["prompts"]] == prompt
    assert extras["echo/completion"] == [{"role": "assistant", "content": "hi"}]


EITHER_FORM = """
def text_of(completion):
    return completion[0]["content"]
def by_helper(completions, **kwargs):
    return [len(text_of(each)) for each in completions]
def as_text(completions, **kwargs):
    return [len(each) for each in completions]
"""


def test_under_a_system_prompt_each_function_gets_the_form_that_it_reads(tmp_path):
    [verdict] = verify(adapted(tmp_path, SUMS, EITHER_FORM, "by_helper", "as_text", system_prompt="Hi."), "four")
    assert verdict.details["rewards"] == {"by_helper": 4, "as_text": 4}


FOR_VERL = """
def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    extra_info["seen"] = extra_info.get("seen", 0) + 1
    target = ground_truth["target"] if isinstance(ground_truth, dict) else ground_truth
    return {"score": (solution_str == f"#### {target}") / extra_info["seen"], "source": data_source}

async def bare(solution_str, ground_truth):
    return 0.25
"""


def verl_rows(truth):
    return [
        {"data_source": f"set{n % 2}", "prompt": [{"role": "user", "content": f"{n} + 1?"}], "ability": "math"}
        | {"reward_model": {"style": "rule", "ground_truth": truth(n)}, "extra_info": {"index": n}}
        for n in range(20)
    ]


def test_verls_function_shapes_the_reward_and_its_ground_truth_keeps_the_grade(tmp_path):
    source = adapted(tmp_path, verl_rows(lambda n: str(n + 1)), FOR_VERL, "compute_score", "bare")
    verdicts = verify(source, "#### 1", "The answer is 1.", "#### 2", "#### 1")
    assert [(each.grade, each.earned) for each in verdicts] == [
        *(("correct", 1.25), ("correct", 0.25), ("wrong", 0.25), ("correct", 1.25))
    ]
    assert verdicts[0].details["reward_extras"] == {"compute_score/source": "set0"}
    assert {task.domain for task in source.all_tasks()} == {"set0", "set1"}


@pytest.mark.parametrize("truth", [lambda n: {"target": n + 1, "numbers": [n, 1]}, lambda n: '{"tests": []}'])
def test_a_ground_truth_that_is_data_for_the_function_is_no_accuracy(truth, tmp_path):
    source = adapted(tmp_path, verl_rows(truth), FOR_VERL, "compute_score")
    [verdict] = verify(source, "The answer is 1.")
    assert (verdict.grade, verdict.details["graded_by"]) == ("wrong", "reward")
    assert "reward_model.ground_truth is no plain answer" in source.loading_notes()[0]


FAULTY = """
import sys
def picky(completions, **kwargs):
    if "exit" in completions:
        sys.exit(3)
    odd = {"none": None, "inf": float("inf"), "text": "1"}
    return [odd[each] if each in odd else 1 / int(each) for each in completions]
def short(completions, **kwargs):
    return [1.0]
def needs(completions, level):
    return []
"""


@pytest.mark.parametrize(
    ("text", "withheld", "problem"),
    [
        ("none", "no_reward", "no reward function applies"),
        ("0", "judge_error", "picky failed: ZeroDivisionError"),
        ("inf", "judge_error", "no finite number"),
        ("text", "judge_error", "no finite number"),
        ("exit", "judge_error", "sys.exit(3)"),
    ],
)
def test_a_reply_without_a_reward_keeps_its_grade_and_costs_no_other_prompt(text, withheld, problem, tmp_path):
    source = adapted(tmp_path, SUMS, FAULTY, "picky")
    first, second = source.tasks("train")[:2]
    odd, sound = source.verify([Response(first, text), Response(second, second.answer)])
    assert (odd.earned, odd.withheld, sound.grade, sound.earned) == (None, withheld, "correct", 1 / int(second.answer))
    assert odd.grade in ("wrong", "ambiguous") and problem in odd.details["no_reward"]


def test_mistakes_are_named_before_a_model_loads(llama, tmp_path):
    with pytest.raises(UserError, match="needs needs 'level', and can be given only prompts"):
        adapted(tmp_path, SUMS, FAULTY, "needs").check_ready()
    with pytest.raises(UserError, match=r"cannot load .*absent"):
        adapted(tmp_path, SUMS, FAULTY, "absent")
    with pytest.raises(UserError, match="a number for each of the 1 in"):
        adapted(tmp_path, SUMS, FAULTY, "picky", reward_weights=[1, 2])
    assert "one reward per completion" in verify(adapted(tmp_path, SUMS, FAULTY, "short"), "1", "2")[0].failure


def likes_e(completions, **kwargs):
    return [each.count("e") / (len(each) + 1) for each in completions]


async def by_step(completions, completion_ids, trainer_state, answer, **kwargs):
    await asyncio.sleep(0)
    return [trainer_state.global_step if each % 2 else None for each in answer]


@pytest.fixture(scope="module")
def hacked(llama, tmp_path_factory):
    """A run whose reward has nothing to do with being right."""
    out = tmp_path_factory.mktemp("hacked")
    data = Dataset.from_list([{"prompt": f"{n} + 1?", "answer": n + 1} for n in range(200)])
    options = ["arm=grpo", "arm.weights.kl=0", "train.steps=30", "sampling.k=8", "eval.limit=40", "eval.every=0"]
    overrides = [each for each in on_own_task(llama, out) if not each.startswith("out=")]
    run = partial(api.run, *overrides, *options, out=out, data=data, reward_weights=[2, 0])
    run(rewards=[likes_e, by_step])
    return out, run


def test_the_report_says_when_the_reward_rose_and_accuracy_did_not(hacked):
    out, _ = hacked
    lines = verdict(Mixture(Outcomes(api.load(out))))
    assert lines[0] == "grpo did not beat the cold model by more than noise."
    assert any(line.startswith("grpo’s reward rose by +0.") and "its accuracy did not" in line for line in lines)
    [result] = api.results(api.load(out)).to_dict("records")
    assert result["accuracy"] < 0.1 and result["reward_delta_low"] > 0


def test_each_function_has_its_column_curve_and_row(hacked):
    out, _ = hacked
    run = out / "grpo-seed0"
    rollouts = rows(run, "rollouts")
    assert all(
        row["reward"] == 2 * row["rewards"]["likes_e"] == 2 * likes_e([row["text"]])[0]
        for row in rollouts
        if "<" not in row["text"]
    )
    assert {row["rewards"]["by_step"] for row in rollouts if row["step"] == 5} <= {4, None}
    last = fmean(row["rewards"]["likes_e"] for row in rollouts if row["step"] == 30)
    assert history(RunFolder(run))[30]["rewards/likes_e"] == pytest.approx(last)
    table = pd.read_csv(out / "report/reward_functions.csv").set_index("function")
    final = [row for row in rows(run, "evals") if (row["split"], row["step"]) == ("heldout", 30)]
    assert table["reward"]["likes_e"] == pytest.approx(history(RunFolder(run))[30]["heldout/rewards/likes_e"])
    assert table["applies_to"]["by_step"] == fmean(row["rewards"]["by_step"] is not None for row in final)
    assert table["cold_reward"]["by_step"] == table["reward"]["by_step"] == 30  # both ends meet the same reward
    assert pd.read_csv(out / "report/results.csv")["reward/likes_e"].tolist() == [table["reward"]["likes_e"]]
    assert "likes_e" in (out / "report/reward_curves.svg").read_text()


def test_another_function_is_another_run(hacked):
    _, run = hacked
    assert len(run(rewards=[likes_e, by_step]).runs) == 1

    def scaled(factor):
        def likes_e(completions, **kwargs):
            return [factor] * len(completions)

        return likes_e

    with pytest.raises(UserError, match=r"task\.rewards, or the code or columns that it reads, has changed"):
        run(rewards=[scaled(1), by_step])
    prints = [texts_in(each) for each in (scaled(1), scaled(2), partial(scaled(1), a=1), scaled(1))]
    assert len(set(map(str, prints))) == 3


def test_rewards_alone_lead_the_report_and_fixed_splits_come_from_a_dataset_dict(llama, tmp_path):
    prompts = [{"prompt": [{"role": "user", "content": f"Say {n}"}]} for n in range(40)]
    data = DatasetDict(train=Dataset.from_list(prompts[:30]), test=Dataset.from_list(prompts[30:]))
    overrides = [each for each in on_own_task(llama, tmp_path) if not each.startswith("out=")]
    length = lambda completions, **_: [len(each[0]["content"]) for each in completions]  # noqa: E731
    sweep = api.run(*overrides, "arm=grpo,sft_only", "task.correct_at=12", out=tmp_path, data=data, rewards=length)
    assert Outcomes(sweep).measure.name == "reward"
    heldout = [row for row in rows(tmp_path / "grpo-seed0", "evals") if row["split"] == "heldout"]
    assert {row["prompt"] for row in heldout} == {f"Say {n}" for n in range(30, 40)}
    assert all((row["grade"] == "correct") == (row["reward"] >= 12) for row in heldout)
    assert "only whether a reward reaches" in description(tmp_path / "sft_only-seed0")["rewards_note"]
    assert "rewards_note" not in description(tmp_path / "grpo-seed0")


def test_a_function_that_always_fails_ends_the_run(llama, tmp_path):
    overrides = [each for each in on_own_task(llama, tmp_path) if not each.startswith("out=")]
    with pytest.raises(RunsFailed, match="ZeroDivisionError"):
        api.run(*overrides, "arm=grpo", "eval.limit=0", out=tmp_path, data=SUMS, rewards=lambda **_: 1 / 0)


def test_grade_takes_rewards_on_a_built_in_task(llama, tmp_path, capsys):
    (tmp_path / "r.py").write_text("def tokens(completion_ids, answer):\n    return list(map(len, completion_ids))\n")
    [setup] = composed("task=logic")
    task = setup.source.tasks("train")[0]
    samples = write_jsonl(tmp_path / "s.jsonl", [{"task_id": task.id, "response": task.solution}])
    options = [f"task.rewards={tmp_path}/r.py:tokens", f"model.name={llama}", f"samples={samples}"]
    assert harness("grade", *options, f"out={tmp_path}/g.jsonl") == 0
    [row] = read_jsonl(tmp_path / "g.jsonl")
    tokens = len(AutoTokenizer.from_pretrained(llama).encode(task.solution, add_special_tokens=False)) + 1
    assert (row["grade"], row["reward"], row["rewards"]) == ("correct", tokens, {"tokens": tokens})


def test_a_reply_that_no_function_applies_to_does_not_count_as_its_grade(tmp_path):
    write_run(tmp_path / "a", cold="xxxx", final="1111")
    missing = {"reward": None, "rewards": {"f": None}, "no_reward": "no reward function applies"}
    write_jsonl(tmp_path / "a/evals.jsonl", [row | missing for row in read_jsonl(tmp_path / "a/evals.jsonl")])
    [result] = api.results(api.load(tmp_path)).to_dict("records")
    assert (result["delta"], result["reward_delta"]) == (1, 0)
    assert "The reward function f applied to no reply." in api.report(tmp_path).read_text()
