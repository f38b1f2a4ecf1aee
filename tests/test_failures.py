"""A failure stays small: of memory, of a device, of a user's code, of a pipe. And ordinary input just works."""

import gc
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import weakref
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from mortal import dies_once, dies_while
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from support import (
    HANG_SECONDS,
    adapter_of,
    description,
    harness,
    harness_process,
    make_engine,
    on_own_task,
    plain_logprobs,
    quick,
    rows,
    trained_adapter,
    write_jsonl,
)
from transformers import AutoModelForCausalLM
from wandb.sdk.lib.exit_hooks import ExitHooks
from warm import warm_harness_process

from harness import loop, user_calls
from harness.config import EngineConfig
from harness.engine import hardware
from harness.engine.fused_decoder import FusedDecoder
from harness.engine.memory import Backoff
from harness.engine.queries import Query
from harness.engine.sampler import Request
from harness.errors import RunsFailed
from harness.records import Span
from harness.workers import WorkerDied, Workers

ROOT = Path(__file__).parents[1]


def requests(adapter, count=4, **options):
    return [Request(adapter=adapter, prompt=(0, 5 + n, 9), max_new_tokens=8, **options) for n in range(count)]


class TestMemory:
    @staticmethod
    def attempts(backoff, fits):
        tried = []

        def work(divisor):
            tried.append(divisor)
            if not fits(divisor, len(tried)):
                raise torch.OutOfMemoryError

        backoff.run(work, largest=8)
        return tried

    def test_a_batch_is_tried_again_then_shrunk_and_grows_back(self):
        backoff = Backoff("training", torch.device("cpu"), (notes := []).append)
        assert (self.attempts(backoff, lambda _, tries: tries > 1), notes) == ([1, 1], [])
        assert self.attempts(backoff, lambda divisor, _: divisor >= 4) == [1, 1, 2, 4]
        assert [self.attempts(backoff, lambda *_: True)[0] for _ in range(7)] == [4, 4, 4, 4, 2, 1, 1]

    def test_a_row_that_never_fits_leaves_every_size_as_it_was(self, llama, monkeypatch):
        engine = make_engine(llama)
        sizes, forward, batches = engine.sizes, engine.backbone.forward, []

        def small_memory(tokens, *rest):
            if len(tokens) > 100:
                raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
            batches.append(len(tokens))
            return forward(tokens, *rest)

        monkeypatch.setattr(engine.backbone, "forward", small_memory)
        monkeypatch.setattr(hardware, "free_cached_memory", lambda _: None)
        adapter = engine.new_adapter(0)
        with pytest.raises(RunsFailed, match="one sequence does not fit in memory for training"):
            engine.score([Query(adapter, Span((5,) * 200, (6,)))])
        engine.score([Query(adapter, Span((n,) * 10, (6,))) for n in range(8)])
        assert (batches, engine.sizes) == ([80], sizes)

    def test_resuming_keeps_sizes_that_the_user_sets(self, llama):
        sizes = make_engine(llama, decode_rows=200).sizes
        saved = vars(replace(sizes, decode_rows=256, batch_tokens=2000, logit_positions=1))
        assert sizes.resumed(saved, EngineConfig(decode_rows=200)) == replace(sizes, batch_tokens=2000)

    @pytest.mark.parametrize(
        "message", ["CUDA error: out of memory", "CUDNN_STATUS_ALLOC_FAILED", "MPS backend out of memory"]
    )
    def test_each_librarys_refusal_is_recognised(self, message):
        assert hardware.is_out_of_memory(RuntimeError(message))

    @pytest.mark.parametrize("fused", [True, False])
    def test_a_model_goes_with_its_engine(self, fused, llama):
        engine = make_engine(llama, fused=fused)
        engine.sample(requests(engine.new_adapter(0)))
        backbone = engine.backbone
        trunk = weakref.ref(backbone._trunk if fused else backbone._model)
        gc.collect()
        gc.disable()
        try:
            del engine, backbone
            assert trunk() is None
        finally:
            gc.enable()


class SharedPool:
    """Stands in for CUDA graphs: every replay leaves its output in the same memory."""

    def __init__(self):
        self.memory = torch.zeros(10**6)

    def record(self, step, _variant):
        def replay():
            output = step()
            return self.memory[: output.numel()].view_as(output).copy_(output)

        return replay


class TestDevices:
    @pytest.mark.parametrize("count", [3, 150])
    def test_generations_that_take_turns_under_graphs_draw_what_they_draw_alone(self, count, llama):
        engine = make_engine(llama)
        batches = [requests(trained_adapter(engine, seed), count, temperature=1, seed=(seed,)) for seed in (1, 2)]
        expected = [[reply.tokens for reply in engine.sample(batch)] for batch in batches]
        engine.backbone.graphs = engine.backbone.graphs or SharedPool()
        generations = [engine.start(batch) for batch in batches]
        drafts = [generation.live for generation in generations]
        while live := [generation for generation in generations if generation.live]:
            for generation in live:
                generation.draw()
                generation.advance()
        assert [[tuple(draft.tokens) for draft in own] for own in drafts] == expected

    @pytest.mark.parametrize("arm", ["default", "sft_reference"])
    def test_a_sampler_that_disagrees_with_the_trainer_stops_the_run(self, arm, llama, tmp_path, monkeypatch, capsys):
        forward = FusedDecoder._forward
        monkeypatch.setattr(FusedDecoder, "_forward", lambda self: forward(self).roll(1, 1))
        assert harness("run", *quick(llama, tmp_path), f"arm={arm}") == 1
        assert "the sampler and the trainer disagree" in capsys.readouterr().err

    def test_the_narrowest_top_p_is_greedy(self, llama):
        engine = make_engine(llama)
        narrow, greedy = (engine.sample(requests(None, **each)) for each in ({"temperature": 1, "top_p": 1e-300}, {}))
        assert narrow == greedy


@pytest.fixture
def own_verifier(llama, tmp_path):
    def arguments(body):
        (tmp_path / "check.py").write_text(f"import sys, time\ndef check(reply, answer):\n    {body}\n")
        tasks = write_jsonl(tmp_path / "t.jsonl", [{"id": n, "prompt": f"{n}?", "answer": "1"} for n in range(30)])
        task = ["task=file", f"task.path={tasks}", f"task.verifier={tmp_path}/check.py:check"]
        return [*on_own_task(llama, tmp_path / "out"), *task]

    return arguments


class TestUsersCode:
    def test_a_verifiers_exit_is_a_named_failure(self, own_verifier, tmp_path, capsys):
        samples = write_jsonl(tmp_path / "s.jsonl", [{"task_id": 1, "response": "1"}])
        for command, more in (("run", []), ("grade", [f"samples={samples}"])):
            assert harness(command, *own_verifier("sys.exit()"), *more) == 1
            assert "check.py line 3" in capsys.readouterr().err

    @pytest.mark.parametrize(("caller", "raised"), [("submitit.core", SystemExit), ("mine", user_calls.Exited)])
    def test_an_exit_is_its_callers_also_through_wandbs_hook(self, caller, raised, monkeypatch):
        for name in ("exit", "excepthook"):
            monkeypatch.setattr(sys, name, getattr(sys, name))
        ExitHooks().hook()
        with pytest.raises(raised, match=r"^3$|at caller\.py line 1"), user_calls.exit_as_error():
            exec(compile("sys.exit(3)", "caller.py", "exec"), {"__name__": caller, "sys": sys})

    def test_a_judges_exit_fails_its_run_alone(self, llama, tmp_path):
        judges = "judge._target_=support.ExitingJudge,harness.judges.Verifier"
        assert harness("run", "-m", *quick(llama, tmp_path), judges) == 1
        statuses = [description(file.parent)["status"] for file in tmp_path.glob("*/run.json")]
        assert sorted(statuses) == ["failed", "finished"]

    def test_a_verifier_that_hangs_is_announced_and_then_stopped(self, own_verifier, monkeypatch, capsys):
        monkeypatch.setattr(user_calls, "ANNOUNCE_SECONDS", 0.05)
        assert harness("run", *own_verifier("time.sleep(999)"), "task.timeout_seconds=0.2") == 1
        printed = capsys.readouterr().err
        assert "Still waiting for your task's own code" in printed and "more than task.timeout_seconds" in printed

    def test_a_workers_death_is_not_remembered(self, tmp_path):
        pool, flag = Workers(1), tmp_path / "flag"
        assert pool.submit(dies_once, flag, cpu_seconds=60).result() == "alive"
        with pytest.raises(WorkerDied):
            pool.submit(dies_while, flag, cpu_seconds=60).result()
        flag.unlink()
        assert pool.submit(dies_while, flag, cpu_seconds=60).result() == "alive"

    def test_eval_finds_the_runs_own_classes_from_any_folder(self, llama, tmp_path):
        options = [
            "--config-dir",
            ROOT / "examples/mine",
            *on_own_task(llama, tmp_path),
            "task=reversal",
            "arm=sft_only",
        ]
        assert harness("run", *options) == 0
        process = warm_harness_process("eval", "adapter=sft_only-seed0", "out=scored", cwd=tmp_path)
        assert process.wait(HANG_SECONDS) == 0


def run_to_step(steps, llama, out):
    return harness("run", *quick(llama, out), f"train.steps={steps}", "train.checkpoint_every=1", "eval.every=0")


@pytest.fixture(scope="module")
def stopped_extension(llama, tmp_path_factory):
    """A run that finished at step 3 and was stopped at step 7 of 250, and its results at step 3."""
    out = tmp_path_factory.mktemp("extension")
    assert run_to_step(3, llama, out) == 0
    verdict = (out / "report/results.csv").read_text()
    step = loop.step
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            loop,
            "step",
            lambda engine, runs: signal.raise_signal(signal.SIGTERM) if runs[0].step == 7 else step(engine, runs),
        )
        assert run_to_step(250, llama, out) == 143
    return out, verdict


class TestNoLostWork:
    @pytest.fixture
    def extension_stopped_at_7(self, stopped_extension, llama, tmp_path):
        folder, self.verdict = stopped_extension
        shutil.copytree(folder, tmp_path / "out")
        return lambda steps, out=tmp_path / "out": run_to_step(steps, llama, out)

    def test_a_stopped_extension_leaves_the_verdict(self, extension_stopped_at_7, tmp_path, capsys):
        assert harness("report", tmp_path / "out") == extension_stopped_at_7(3) == 0
        assert (tmp_path / "out/report/results.csv").read_text() == self.verdict
        assert "counts at step 3, since its extension to 250 is unfinished" in capsys.readouterr().out
        assert (len(rows(tmp_path / "out/default-seed0", "steps")), extension_stopped_at_7(2)) == (7, 2)

    @pytest.mark.parametrize("steps", [5, 7, 9])
    def test_it_goes_on_to_any_later_step(self, steps, extension_stopped_at_7, tmp_path):
        assert extension_stopped_at_7(steps) == extension_stopped_at_7(steps, tmp_path / "calm") == 0
        extended, calm = (tmp_path / out / "default-seed0" for out in ("out", "calm"))
        assert adapter_of(extended).equal(adapter_of(calm))
        assert [row for row in rows(extended, "evals") if row["step"] != 3] == rows(calm, "evals")
        assert [file.name for file in extended.glob("checkpoint*")] == [f"checkpoint-{steps}.safetensors"]

    def test_a_reader_that_leaves_fails_no_run(self, llama, tmp_path):
        process = harness_process("run", *quick(llama, tmp_path), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(HANG_SECONDS), description(tmp_path / "default-seed0")["status"]) == (0, "finished")

    def test_eval_checks_out_first_and_never_overwrites(self, llama, tmp_path, capsys):
        (tmp_path / "eval-2.jsonl").write_text("kept")
        assert harness("eval", *quick(llama, tmp_path / "eval-2.jsonl")) == 2
        assert capsys.readouterr().out == ""
        assert harness("eval", *quick(llama, tmp_path)) == 0
        assert (tmp_path / "eval-3.jsonl").exists() and (tmp_path / "eval-2.jsonl").read_text() == "kept"

    def test_more_runs_than_open_files(self, llama, tmp_path):
        options = ["seed=range(130)", "train.steps=1", "eval.limit=0", "train.prompts_per_step=1", "sampling.k=1"]
        lower_the_limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 128))
        process = warm_harness_process("run", "-m", *quick(llama, tmp_path), *options, preexec_fn=lower_the_limit)
        assert (process.wait(HANG_SECONDS), pd.read_csv(tmp_path / "report/results.csv")["seeds"][0]) == (0, 130)


class TestOrdinaryInput:
    @pytest.mark.parametrize("name", ["données.csv", "data (1).csv", "bob's.csv", "a,b.csv", "[x]=1.csv"])
    @pytest.mark.parametrize("flags", [[], ["-m"]])
    def test_any_file_name_works(self, name, flags, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        Path(name).write_text("prompt,answer\nOne?,1\n")
        write_jsonl(Path("s.jsonl"), [{"task_id": "row-1", "response": "1"}])
        assert harness("grade", "task=file", *flags, f"task.path={name}", "samples=s.jsonl", "out=résumé (2)") == 0
        assert json.loads(Path("résumé (2)/grades.jsonl").read_text())["grade"] == "correct"

    @pytest.mark.parametrize("safe_serialization", [True, False])
    def test_an_adapter_on_two_projections_gives_pefts_probabilities(self, safe_serialization, llama, tmp_path):
        config = LoraConfig(r=4, lora_alpha=6, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        model = get_peft_model(AutoModelForCausalLM.from_pretrained(llama), config).eval()
        model.save_pretrained(tmp_path, safe_serialization=safe_serialization)
        engine, span = make_engine(llama), Span((0, 7, 8), (9,))
        adapter = engine.new_adapter(0)
        adapter.load(tmp_path)
        expected = plain_logprobs(model, span.context, span.target)[0, 9].item()
        assert engine.score([Query(adapter, span)])[0].logprob_T.tolist() == pytest.approx([expected], abs=1e-4)
        assert harness("eval", *quick(llama, tmp_path / "out"), f"adapter={tmp_path}") == 0

    def test_a_model_that_cannot_be_loaded_gets_one_line(self, llama, tmp_path, monkeypatch, capsys):
        def refusal(name):
            assert harness("eval", *quick(name, tmp_path / "out")) == 2
            return capsys.readouterr().err.splitlines()[-1]

        quantised, incomplete = (shutil.copytree(llama, tmp_path / name) for name in ("quantised", "incomplete"))
        config = json.loads((quantised / "config.json").read_text())
        config["quantization_config"] = {"quant_method": "bitsandbytes", "load_in_4bit": True}
        (quantised / "config.json").write_text(json.dumps(config))
        assert "bitsandbytes" in refusal(quantised)
        weights = load_file(incomplete / "model.safetensors")
        save_file({name: weights[name] for name in weights if "up_proj" not in name}, incomplete / "model.safetensors")
        assert "lacks 2 of its weights" in refusal(incomplete)
        make_engine(llama).new_adapter(0).save(tmp_path / "adapter", str(llama), None)
        assert "holds an adapter" in refusal(tmp_path / "adapter")

        def too_large(*_, **__):
            raise torch.OutOfMemoryError

        monkeypatch.setattr("transformers.PreTrainedModel._load_pretrained_model", too_large)
        assert "weights do not fit" in refusal(llama)

    @pytest.mark.parametrize("is_installed", [True, False])
    def test_make_prefers_the_python_that_the_project_names(self, is_installed, tmp_path):
        (tmp_path / ".python-version").write_text("3.99\n")
        if is_installed:
            (tmp_path / "python3.99").symlink_to(sys.executable)
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        command = ["make", "--dry-run", "-f", ROOT / "Makefile", ".venv/bin/python"]
        printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        assert printed.stdout == f"{tmp_path / 'python3.99' if is_installed else 'python3'} -m venv .venv\n"
