"""Schedules, starting from an adapter, keeping the best one, and exporting it."""

import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    TEMPLATE,
    adapter_of,
    build_model,
    build_tokenizer,
    description,
    harness,
    quick,
    rows,
)
from transformers import AutoModelForCausalLM, AutoTokenizer, get_scheduler

from harness.config import ArmConfig, Config, TrainConfig
from harness.schedules import learning_rate, weight_factors


def heldout(run, step):
    return [row["text"] for row in rows(run, "evals") if (row["split"], row["step"]) == ("heldout", step)]


class TestSchedules:
    @given(st.sampled_from(["none", "linear", "cosine"]), st.integers(0, 5), st.integers(6, 20))
    def test_the_rate_follows_transformers_after_a_warm_up_that_wastes_no_step(self, decay, warmup, steps):
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
        theirs = get_scheduler(decay.replace("none", "constant_with_warmup"), optimizer, warmup, steps).lr_lambdas[0]
        train = TrainConfig(lr=0.1, steps=steps, warmup_steps=warmup, lr_decay=decay)
        for step in range(1, steps + 1):
            assert learning_rate(train, step) == pytest.approx(0.1 * theirs(step if step <= warmup else step - 1))

    def test_a_decay_heads_for_its_floor(self):
        train = TrainConfig(lr=1, steps=4, lr_decay="linear", final_lr_fraction=0.2)
        assert [learning_rate(train, step) for step in (1, 2, 3, 4)] == pytest.approx([1, 0.8, 0.6, 0.4])

    def test_a_weight_is_level_outside_its_points_and_linear_between_them(self):
        arm = ArmConfig(weights={"sft": 1}, schedule={"sft": [[0.25, 2], [0.5, 1], [0.75, 1], [0.75, 0]]})
        config = Config(arm=arm, train=TrainConfig(steps=8), losses={"sft": {}})
        assert [weight_factors(config, step)["sft"] for step in range(1, 9)] == [2, 2, 2, 1.5, 1, 1, 0, 0]

    def test_they_reach_the_optimizer_and_the_ledger_and_forbid_an_extension(self, llama, tmp_path, capsys):
        common = ["arm=sft_reference", "train.steps=1", "eval.limit=0"]
        assert harness("run", *quick(llama, tmp_path / "warm"), *common, "train.lr=0.04", "train.warmup_steps=4") == 0
        assert harness("run", *quick(llama, tmp_path / "plain"), *common) == 0
        assert adapter_of(tmp_path / "warm/sft_reference-seed0").equal(
            adapter_of(tmp_path / "plain/sft_reference-seed0")
        )
        fading = [*quick(llama, tmp_path), "+arm.schedule.coh=[[0,1],[1,0]]", "eval.limit=0"]
        assert harness("run", *fading, "train.steps=2") == 0
        ledger = rows(tmp_path / "default-seed0", "ledger")
        assert {(row["step"], row["weight"]) for row in ledger if row["objective"] == "coh"} == {(1, 1), (2, 0.5)}
        assert harness("run", *fading, "train.steps=4") == 2
        assert "arm.schedule depend on it" in capsys.readouterr().err

    def test_any_arm_takes_an_anchor_by_its_weight_alone(self, llama, tmp_path):
        assert harness("run", *quick(llama, tmp_path), "arm=ttrl", "judge=verifier", "+arm.weights.entropy=0.1") == 0
        assert rows(tmp_path / "ttrl-seed0", "steps")[0]["submitted"]["entropy"] == 16


@pytest.fixture(scope="module")
def earlier(llama, tmp_path_factory):
    out = tmp_path_factory.mktemp("earlier")
    assert harness("run", *quick(llama, out), "arm=sft_reference", "lora.rank=4") == 0
    return out / "sft_reference-seed0"


class TestStartingFromAnAdapter:
    @staticmethod
    def run(earlier, out, *more):
        options = [each for each in quick("", out) if not each.startswith("model.")]
        return harness("run", "-m", *options, f"adapter={earlier}", "arm=grpo", *more)

    def test_it_brings_its_model_and_is_the_cold_model_and_the_default_reference(self, earlier, tmp_path):
        assert self.run(earlier, tmp_path, "train.reference=start,base", "train.kl_every=1") == 0
        start, base = (tmp_path / f"grpo_train.reference_{name}-seed0" for name in ("start", "base"))
        assert heldout(start, 0) == heldout(earlier, 3) != heldout(earlier, 0)
        assert description(start)["config"]["lora"]["rank"] == 4
        to_start, to_base = (rows(run, "steps")[0] for run in (start, base))
        assert to_start["losses"]["kl"] == pytest.approx(0, abs=1e-7)
        assert to_base["losses"]["kl"] == pytest.approx(0.05 * to_base["kl_from_base"], rel=1e-4)
        assert (
            to_start["kl_from_base"] == pytest.approx(to_base["kl_from_base"], rel=1e-4)
            and to_base["kl_from_base"] > 0.01
        )
        assert f"started from {earlier}" in (tmp_path / "report/results.md").read_text()

    def test_it_is_known_by_its_weights_and_extends_exactly(self, earlier, tmp_path, capsys):
        moved = shutil.copytree(earlier, tmp_path / "moved")
        assert self.run(earlier, tmp_path / "whole") == 0
        assert self.run(earlier, tmp_path / "out", "train.steps=2") == 0
        assert self.run(moved, tmp_path / "out") == 0
        assert adapter_of(tmp_path / "out/grpo-seed0").equal(adapter_of(tmp_path / "whole/grpo-seed0"))
        assert self.run(tmp_path / "whole/grpo-seed0", tmp_path / "out") == 2
        assert "the adapter that it starts from has changed" in capsys.readouterr().err

    @pytest.mark.parametrize(
        ("override", "named"),
        [("lora.rank=8", "the adapter's 4"), ("task._target_=support.SwappedTasks", "of this run's heldout split")],
    )
    def test_another_rank_or_a_split_that_it_has_trained_on_is_refused(
        self, override, named, earlier, tmp_path, capsys
    ):
        assert self.run(earlier, tmp_path, override) == 2
        assert named in capsys.readouterr().err


def test_the_best_adapter_by_validation_is_saved_and_scored(llama, tmp_path):
    common = ["arm=sft_reference", "eval.every=1", "task._target_=support.ScoredTasks"]
    assert harness("run", *quick(llama, tmp_path / "best"), *common, "train.steps=6", "train.keep_best=true") == 0
    run = tmp_path / "best/sft_reference-seed0"
    curve = [row for row in rows(run, "evals") if row["split"] == "validation"]
    best = max(range(1, 7), key=lambda step: sum(row["reward"] for row in curve if row["step"] == step))
    assert description(run)["kept_step"] == best < 6
    assert harness("run", *quick(llama, tmp_path / "short"), *common, f"train.steps={best}") == 0
    short = tmp_path / "short/sft_reference-seed0"
    assert adapter_of(run).equal(adapter_of(short))
    assert heldout(run, 6) == heldout(short, best)


class TestExport:
    @pytest.mark.parametrize(
        ("family", "template"),
        [
            ("qwen2", TEMPLATE),
            ("gpt2", None),
            ("llama", "{{ strftime_now('%Y') }}{% if enable_thinking is not false %}Think.{% endif %}" + TEMPLATE),
        ],
        ids=["chat", "base", "options"],
    )
    def test_transformers_alone_gives_the_runs_replies(self, family, template, tmp_path):
        model = build_model(tmp_path / "model", family, build_tokenizer(template))
        assert harness("run", *quick(model, tmp_path / "runs"), "arm=sft_reference", "lora.alpha=24") == 0
        run = tmp_path / "runs/sft_reference-seed0"
        assert harness("export", run, "--out", tmp_path / "merged") == 0
        merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / "merged")
        assert heldout(run, 3) != heldout(run, 0)
        for row in rows(run, "evals")[-12:]:
            prompt = tokenizer.apply_chat_template(
                [{"role": "user", "content": row["prompt"]}], add_generation_prompt=True, return_tensors="pt"
            )
            reply = merged.generate(**prompt, max_new_tokens=10)[0, prompt["input_ids"].shape[1] :].tolist()
            assert len(reply) == row["tokens"]
            assert tokenizer.decode(reply if row["truncated"] else reply[:-1]) == row["text"]

    def test_nothing_is_overwritten(self, earlier, tmp_path, capsys):
        (tmp_path / "mine.txt").write_text("mine")
        assert harness("export", earlier, "--out", tmp_path) == 2
        assert harness("export", tmp_path, "--out", tmp_path / "new") == 2
        assert "is not an empty folder" in (said := capsys.readouterr().err) and "is neither" in said
        assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
