"""SmolLM2-135M-Instruct, downloaded on first use."""

import pytest
import torch
from support import harness, make_engine, rows
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness.engine.sampler import Request
from harness.errors import UserError
from harness.tasks.logic import LogicTasks

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def engine():
    try:
        return make_engine(SMOLLM2)
    except UserError as error:
        pytest.skip(str(error))


def test_greedy_replies_equal_transformers_generate(engine):
    tasks = LogicTasks().tasks("validation")[:4]
    requests = [
        Request(adapter=None, prompt=engine.tokenizer.encode_prompt(t.prompt), max_new_tokens=12) for t in tasks
    ]
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32),
        AutoTokenizer.from_pretrained(SMOLLM2),
    )
    for task, reply in zip(tasks, engine.sample(requests), strict=True):
        messages = [{"role": "user", "content": task.prompt}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        assert (
            list(reply.prompt + reply.tokens)
            == model.generate(**inputs, do_sample=False, max_new_tokens=12)[0].tolist()
        )


def test_the_cold_model_has_room_to_learn_and_every_objective_trains(engine, tmp_path):
    both = "sampling.max_new_tokens=32", f"out={tmp_path}"
    assert harness("eval", "eval.split=validation", "eval.limit=100", *both) == 0
    assert 20 <= sum(row["grade"] == "correct" for row in rows(tmp_path, "eval-1")) <= 60
    assert harness("run", "train.steps=2", "eval.limit=0", "wandb.mode=disabled", *both) == 0
    steps = rows(tmp_path / "default-seed0", "steps")
    assert {name for step in steps for name in step["submitted"]} == {"sft", "coh", "kto", "unlike", "kl"}
    assert steps[0]["losses"]["kl"] == pytest.approx(0, abs=1e-4)
    assert all(step["logprob_gap"] < 0.1 for step in steps)
