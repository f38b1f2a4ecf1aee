"""Today's methods as whole runs: in one pack, resumed, and accounted for. test_versus_trl.py has their gradients."""

from collections import Counter, defaultdict
from statistics import fmean

import pytest
import torch
from support import (
    adapter_of,
    harness,
    make_engine,
    needs_repeatable_training,
    peft_model,
    plain_logprobs,
    quick,
    relative_error,
    rows,
)

from harness import api, loop

ARMS = "dr_grpo dapo gspo cispo rloo maxrl nsr dpo dft self_distill sft_then_rl".split()
STEPS = 4


def sweep(llama, out, *more):
    options = ["task._target_=support.ScoredTasks", f"train.steps={STEPS}", "train.checkpoint_every=1", "eval.limit=4"]
    options += ["train.warmup_steps=2", "train.lr_decay=cosine", "train.kl_every=2", "train.keep_best=true"]
    options += ["losses.self_distill.teacher=policy"]
    return harness("run", "-m", *quick(llama, out), f"arm={','.join(ARMS)}", *options, *more)


@pytest.fixture(scope="module")
def pack(llama, tmp_path_factory):
    out = tmp_path_factory.mktemp("methods")
    assert sweep(llama, out) == 0
    return out


def test_each_arm_accounts_for_every_rollout_and_logs_every_step(pack):
    for arm in ARMS:
        run = pack / f"{arm}-seed0"
        objectives = ["sft_reference", "grpo"] if arm == "sft_then_rl" else [arm]
        sampled = [(row["step"], row["task_id"], row["sample"]) for row in rows(run, "rollouts")]
        ledger = Counter((row["step"], row["task_id"], row["sample"], row["objective"]) for row in rows(run, "ledger"))
        assert ledger == {(*rollout, name): 1 for rollout in sampled for name in objectives}
        steps = rows(run, "steps")
        assert [row["pack_size"] for row in steps] == [len(ARMS)] * STEPS
        assert [row["updates"] for row in steps] == [4 if arm in ("gspo", "cispo") else 1] * STEPS
        assert [row["kl_from_base"] and row["kl_from_base"] > 0 for row in steps[:2]] == [0, True]
        for row in steps:
            own = [each for each in rows(run, "rollouts") if each["step"] == row["step"]]
            assert row["reward"] == pytest.approx(fmean(each["reward"] for each in own))
            assert row["cut_off_rate"] == fmean(each["truncated"] for each in own)
            assert row["rollouts"] == len(own) and row["entropy"] > 0


def test_an_arm_trains_in_a_pack_as_it_does_alone(pack, llama, tmp_path):
    assert sweep(llama, tmp_path, "engine.pack_size=1") == 0
    for run in (f"{arm}-seed0" for arm in ARMS):
        assert rows(tmp_path / run, "rollouts") == rows(pack / run, "rollouts")
        assert relative_error(adapter_of(tmp_path / run), adapter_of(pack / run)) < 1e-3


@needs_repeatable_training
def test_every_arm_resumes_to_the_same_bytes(pack, llama, tmp_path):
    step = loop.step

    def stopping(engine, runs):
        step(engine, runs)
        if runs[0].step == STEPS:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "step", stopping)
        assert sweep(llama, tmp_path) == 130
    assert sweep(llama, tmp_path) == 0
    for name in ("adapter/adapter_model.safetensors", "specs.jsonl", "ledger.jsonl", "evals.jsonl"):
        for path in (f"{arm}-seed0/{name}" for arm in ARMS):
            assert (tmp_path / path).read_bytes() == (pack / path).read_bytes(), path


def test_a_refill_replaces_prompts_with_equal_rewards_and_keeps_the_order_of_the_rest(pack):
    rewards = defaultdict(lambda: defaultdict(set))
    for row in rows(pack / "dapo-seed0", "rollouts"):
        rewards[row["step"]][row["task_id"]].add(row["reward"])
    others = rows(pack / "dr_grpo-seed0", "rollouts")
    replaced = {
        (row["step"], row["task_id"]) for row in rows(pack / "dapo-seed0", "ledger") if row["reason"] == "equal_rewards"
    }
    assert replaced == {(step, task) for step, own in rewards.items() for task in own if len(own[task]) == 1} != set()
    for step, own in rewards.items():
        assert list(own)[:4] == [row["task_id"] for row in others if row["step"] == step][::4]
        assert sum(len(seen) > 1 for seen in own.values()) == 4
    results = api.results(api.load(pack)).set_index("arm")
    assert results["rollouts"]["dapo"] == 64 + 4 * len(replaced) == 64 + results["refilled"]["dapo"]
    assert results["updates"]["gspo"] == 4 * STEPS
    assert "Refills or retries gave dapo" in (pack / "report/results.md").read_text()


def test_a_refill_stops_at_its_cap(llama, tmp_path):
    options = ["arm=dapo", "task._target_=support.ScriptedTasks", "train.steps=1", "eval.limit=0"]
    assert harness("run", *quick(llama, tmp_path), *options) == 0
    [step] = rows(tmp_path / "dapo-seed0", "steps")
    assert (step["commit"], step["dropped"]) == (None, {"dapo/equal_rewards": 4 * 16})
    assert len({row["task_id"] for row in rows(tmp_path / "dapo-seed0", "rollouts")}) == 16


def test_sft_then_rl_is_its_two_parts_in_turn(pack):
    steps = rows(pack / "sft_then_rl-seed0", "steps")
    assert [list(row["losses"]) for row in steps] == [["sft_reference"]] * 2 + [["grpo"]] * 2
    assert steps[0]["dropped"] == {"grpo/not_scheduled": 16}


@pytest.mark.parametrize("arm", ["grpo", "nsr"], ids=["from the loss", "measured apart"])
def test_the_logged_entropy_and_kl_equal_plain_forward_passes(arm, llama, tmp_path, monkeypatch):
    seen, learn = [], loop.learn

    def recording(engine, records, seconds):
        seen.extend((run.adapter.copy(), record) for run, record in records.items())
        learn(engine, records, seconds)

    monkeypatch.setattr(loop, "learn", recording)
    options = [f"arm={arm}", "train.kl_every=3", "eval.limit=0"]
    assert harness("run", *quick(llama, tmp_path), *options) == 0
    adapter, record = seen[-1]
    models = [peft_model(llama, each, tmp_path / "peft") for each in (adapter, make_engine(llama).new_adapter(0))]
    policy, base = (
        torch.cat([plain_logprobs(model, each.reply.prompt, each.reply.tokens) for each in record.rollouts])
        for model in models
    )
    _, second, third = rows(tmp_path / f"{arm}-seed0", "steps")
    assert third["entropy"] == pytest.approx(-(policy.exp() * policy).sum(1).mean().item(), rel=1e-4)
    assert third["kl_from_base"] == pytest.approx((policy.exp() * (policy - base)).sum(1).mean().item(), rel=1e-3)
    assert (second["kl_from_base"] is None) == (arm == "nsr")
