"""Tiny models built on the spot, and plain calculations to hold the engine against."""

import json
import os
import subprocess
import sys
import threading
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from harness.cli import main
from harness.commands.hydra_app import Command, run_command
from harness.config import EngineConfig, LoraConfig, ModelConfig
from harness.engine.engine import Engine
from harness.judges import Verifier
from harness.objectives import Sft
from harness.records import Ballot, Grade, Judgement, Reply, Rollout, Task
from harness.routing import Router
from harness.tasks.logic import LogicTasks
from harness.tasks.served import ServedPrompts
from harness.training.step_loss import WHOLE, step_gradients

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_BLOCKS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
_GROUPED = {**_BLOCKS, "num_key_value_heads": 2, "max_position_embeddings": 1024}
FAMILIES = {
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "qwen3": {**_GROUPED, "head_dim": 16},
    "gemma2": {**_GROUPED, "head_dim": 8, "sliding_window": 6, "final_logit_softcapping": 3.0},
    "gemma3_text": {
        **_GROUPED,
        "head_dim": 8,
        "sliding_window": 6,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "resid_pdrop": 0.5},
    "mixtral": {**_GROUPED, "num_local_experts": 4},
    "lfm2": {**_GROUPED, "layer_types": ["conv", "full_attention"]},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
}
FUSED = ("llama", "qwen2", "qwen3")
# For any wait on another process or thread. It only ends a hang, so it is far above what a slow, busy machine needs.
HANG_SECONDS = 600
needs_repeatable_training = pytest.mark.xfail(
    torch.cuda.is_available(), reason="on a GPU, two equal runs differ in their last bits", raises=AssertionError
)


def build_tokenizer(template=TEMPLATE):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["<s>", "</s>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([task.prompt + task.solution for task in LogicTasks().tasks("train")], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="</s>", chat_template=template
    )


def build_model(folder, family, tokenizer, end_tokens=(1, 3, *range(560, 600))):
    """With many end tokens, random replies finish at different lengths."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        family, vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=1, pad_token_id=1, **FAMILIES[family]
    )
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():  # biases and norms too, which start at 0 and 1
            parameter.add_(0.15 * torch.randn_like(parameter))
    # Settings that transformers' own generate() would obey, and the harness must not.
    model.generation_config.update(eos_token_id=list(end_tokens), do_sample=True, top_k=1, repetition_penalty=3.0)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_engine(folder, dtype="float32", **engine):
    model = ModelConfig(name=str(folder), dtype=dtype)
    return Engine(model, LoraConfig(rank=4, alpha=6), EngineConfig(**engine))


def gradients_of(engine, *losses):
    """Of StepLosses, in one pass. Each has the whole gradient as `values`."""
    gradients = step_gradients(engine, dict.fromkeys(losses, False), {})
    return [SimpleNamespace(values=each.parts[WHOLE], **vars(each)) for each in gradients]


def make_router(arm, objectives, tokenizer, longest=999):
    return Router(arm=arm, objectives=objectives, tokenizer=tokenizer, max_sequence_tokens=longest, max_new_tokens=10)


def trained_adapter(engine, seed):
    adapter = engine.new_adapter(seed)
    noise = torch.randn(adapter.values.shape, generator=torch.Generator().manual_seed(seed + 1))
    adapter.values += 0.05 * noise.to(engine.device)
    return adapter


def peft_model(model_folder, adapter, scratch):
    """The adapter as PEFT runs it, on the CPU."""
    adapter.save(scratch, str(model_folder), None)
    base = AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    return PeftModel.from_pretrained(base, scratch, is_trainable=True, torch_device="cpu").eval()


def plain_logprobs(model, context, target=(0,)):
    """Log-probabilities over the vocabulary at each target position, from one unpadded forward pass."""
    logits = model(input_ids=torch.tensor([context + target]), use_cache=False).logits[0]
    return logits[len(context) - 1 : -1].double().log_softmax(-1)


def peft_gradient(model, engine):
    flat = torch.zeros(engine.shape.parameters)
    for name, (down, up) in engine.shape.unflatten(flat).items():
        layer = model.get_submodule(f"base_model.model.{name}")
        down.copy_(layer.lora_A["default"].weight.grad)
        up.copy_(layer.lora_B["default"].weight.grad.T)
    return flat


def relative_error(actual, expected):
    return ((actual.cpu() - expected.cpu()).norm() / expected.cpu().norm()).item()


def make_rollout(tokenizer, text, *, task_id="t", sample=0, truncated=False, **reply):
    tokens = tokenizer.encode(text) if truncated else tokenizer.encode_reply(text)
    task = Task(id=task_id, prompt=f"What is {task_id}?", answer="7", solution="It is 7.")
    fields = {"logprobs": (-1.0,) * len(tokens), "first_token_rank": 0, **reply}
    drawn = Reply(prompt=tokenizer.encode_prompt(task.prompt), tokens=tokens, truncated=truncated, **fields)
    return Rollout(task=task, sample=sample, reply=drawn, text=text)


@dataclass(kw_only=True)
class HashedTasks(LogicTasks):
    """Grades by a hash of the reply, so that a random model opens every route."""

    def verify(self, responses):
        return [
            Judgement(
                grade=list(Grade)[zlib.crc32(response.text.encode()) % 3],
                reason="hash",
                critique="No.",
                demonstration=response.task.solution,
                counterfactual=response.text[:3] + response.task.answer,
            )
            for response in responses
        ]


@dataclass(kw_only=True)
class ScoredTasks(HashedTasks):
    """With rewards between the grades'. On a quarter of the tasks every reply gets the same one."""

    def verify(self, responses):
        return [
            replace(
                verdict, reward=zlib.crc32(each.text.encode()) % 7 / 5 if zlib.crc32(each.task.id.encode()) % 4 else 0.3
            )
            for each, verdict in zip(responses, super().verify(responses), strict=True)
        ]


@dataclass(kw_only=True)
class ScriptedTasks(LogicTasks):
    """All correct, but for every `wrong_every`-th call. Call number `raise_at` raises."""

    wrong_every: int = 10**9
    raise_at: int = 0

    def __post_init__(self):
        self.calls = 0

    def verify(self, responses):
        self.calls += 1
        if self.calls == self.raise_at:
            raise RuntimeError("the verifier broke")
        grade = Grade.WRONG if self.calls % self.wrong_every == 0 else Grade.CORRECT
        return [replace(verdict, grade=grade) for verdict in super().verify(responses)]


def harness(*arguments):
    return main([str(argument) for argument in arguments])


def quick(model_folder, out):
    """Overrides for a run of a second or less. Later ones win."""
    return [
        f"model.name={model_folder}",
        f"out={out}",
        "model.dtype=float32",
        "task._target_=support.HashedTasks",
        "train.steps=3",
        "train.lr=0.01",
        "sampling.max_new_tokens=10",
        "eval.limit=12",
        "eval.every=2",
        "train.gradient_shares_every=0",
        "wandb.mode=disabled",
    ]


def rows(run_folder, table):
    return [json.loads(line) for line in (run_folder / f"{table}.jsonl").read_text().splitlines()]


def description(run_folder):
    return json.loads((run_folder / "run.json").read_text())


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_code_tasks(path):
    """Small tasks in HumanEval+'s format. Ids from 100 on are held out."""

    def task(number, signature, docstring, body, base, plus, above=""):
        return {
            "task_id": f"HumanEval/{number}",
            "prompt": f'{above}def {signature}:\n    """{docstring}\n    """\n',
            "entry_point": signature.partition("(")[0],
            "canonical_solution": f"    {body}\n",
            "base_input": base,
            "plus_input": plus,
            "atol": 0,
        }

    helper = "from typing import List\n\n\ndef twice(x):\n    return 2 * x\n\n\n"
    tasks = [
        task(0, "add(x, y)", "Add.\n    >>> add(2, 3)\n    5", "return x + y", [[1, 2], [0, 0]], [[-4, 2]], helper),
        task(1, "mean(xs)", "mean([1, 2]) ➞ 1.5", "return sum(xs) / len(xs)", [[[1, 2]]], [[[0.1, 0.2, 0.3]]]),
        task(2, "upto(n)", "The numbers below n.", "return list(range(n))", [[3]], [[5000]]),
        task(3, "tally(xs)", "Counts.", "return {x: xs.count(x) for x in xs}", [[["a", "a", "b"]]], [[[]]]),
        task(4, "power(n)", "Ten to the n.", "return 10**n", [[2]], [[5000]]),
        *(task(n, f"plus{n}(x)", f"Add {n}.", f"return x + {n}", [[1]], [[2]]) for n in (5, 6, 7, 100, 101)),
    ]
    return write_jsonl(path, tasks)


@contextmanager
def loopback_server(answer):
    """Yields its address. `answer(path, headers, body)` returns a status, a body and perhaps headers."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content, *headers = answer(self.path, self.headers, body)
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **dict(*headers)}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content * (self.command != "HEAD"))

        do_GET = do_POST = do_PUT = do_HEAD = respond

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def adapter_of(run):
    return torch.cat([tensor.flatten() for tensor in load_file(run / "adapter" / "adapter_model.safetensors").values()])


def on_own_task(model_folder, out):
    """`quick`, for a test that names its task."""
    return [each for each in quick(model_folder, out) if "_target_" not in each]


def harness_process(*arguments, **options):
    """The command in a process of its own, which can import this module."""
    command = [sys.executable, "-m", "harness", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | options.pop("env", {})
    return subprocess.Popen(command, env=environment, text=True, **options)


def composed(*arguments, command="run", then=list):
    """What `then` makes of the command's setups, while Hydra's state is still there."""
    made = []
    config_name = command if command in ("serve", "compare") else "config"
    collect = Command(lambda setups: made.extend(then(setups)) or setups)
    run_command(command, collect, list(map(str, arguments)), config_name)
    return made


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


@dataclass(kw_only=True)
class AlwaysSeven(LogicTasks):
    def ballots(self, responses):
        return [Ballot("7")] * len(responses)


@dataclass(kw_only=True)
class AgreeingVotes(ServedPrompts):
    def ballots(self, responses):
        return [Ballot("7")] * len(responses)


@dataclass(kw_only=True)
class LeakyTasks(LogicTasks):
    def tasks(self, split):
        return super().tasks("train")


@dataclass(kw_only=True)
class SwappedTasks(LogicTasks):
    def tasks(self, split):
        return super().tasks({"train": "heldout", "heldout": "train"}.get(split, split))


@dataclass
class BreaksAtStepTwo(Sft):
    def select(self, case):
        self.steps = {*getattr(self, "steps", ()), case.rollout.task.id}
        return super().select(case)

    def loss(self, scores, advantage):
        if len(self.steps) > 4:
            raise ZeroDivisionError("a bad loss")
        return super().loss(scores, advantage)


@dataclass
class RaisingJudge(Verifier):
    def judge(self, rollouts, truth, rng):
        raise KeyError("a bad judge")


@dataclass
class ExitingJudge(Verifier):
    def judge(self, rollouts, truth, rng):
        sys.exit()


def write_run(
    folder, arm="a", seed=0, cold="0011", final="0111", status="finished", lr=0.1, *,
    weights=None, judge="Verifier", rates=(0.5, 0.5), tokens=8, text="{}", step_row=lambda step: {}, **extra,
):  # fmt: skip
    """A run folder by hand. A task's mark is 1 for correct, 0 for unreadable and x for wrong."""
    folder.mkdir(parents=True)
    weights = weights or {"sft": 1, "coh": 2}
    config = {"seed": seed, "arm": {"name": arm, "weights": weights}, "model": {}, "sampling": {"k": 4}}
    config |= {"train": {"lr": lr, "prompts_per_step": 4}, "judge": {"_target_": f"harness.judges.{judge}"}}
    about = {"format": 1, "status": status, "arm": arm, "seed": seed, "config": config, "position": 0}
    about |= {"started": folder.name, "data_checksum": "abc", "model": {"revision": None, "dtype": "float32"}}
    (folder / "run.json").write_text(json.dumps(about | {"steps": len(rates)} | extra))
    steps = [{"step": n, "commit": n, "correct_rate": rate, **step_row(n)} for n, rate in enumerate(rates, 1)]
    write_jsonl(folder / "steps.jsonl", steps)
    routes = [("sft", "submitted", None, 5), ("coh", "dropped", "no_critique", 0)]
    columns = ("objective", "status", "reason", "tokens")
    write_jsonl(folder / "ledger.jsonl", [dict(zip(columns, route, strict=True)) for route in routes])
    scored = ((0, "heldout", cold), (len(rates), "validation", "1111"), (len(rates), "heldout", final))
    evals = [
        {"step": step, "split": split, "task_id": f"{task:03}", "domain": "ab"[task % 2], "prompt": text.format("?")}
        | {"grade": {"1": "correct", "0": "ambiguous", "x": "wrong"}[mark], "tokens": tokens if step else 8}
        | {"text": text.format(task) if step else f"cold {task}"}
        for step, split, marks in scored
        for task, mark in sorted(enumerate(marks), reverse=bool(step))
    ]
    write_jsonl(folder / "evals.jsonl", evals)
