"""The engine against PEFT and unpadded forward passes. On a machine with a GPU, the engine's side runs there."""

import gc
import weakref
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import (
    FAMILIES,
    FUSED,
    gradients_of,
    make_engine,
    peft_gradient,
    peft_model,
    plain_logprobs,
    relative_error,
    trained_adapter,
)

from harness.config import ModelConfig, TrainConfig
from harness.engine import batching, hardware, linear
from harness.engine.backbone import Row, lora_of
from harness.engine.nucleus import sample_nucleus
from harness.engine.sampler import Request
from harness.objectives import Kl, Sft
from harness.records import Entry, Span, Spec
from harness.training.optimizer import Optimizer
from harness.training.step_loss import StepLoss, step_gradients

LOSSES = {"sft": Sft(), "kl": Kl()}


@dataclass
class Job:
    adapter: object
    spec: Spec


def spec_of(entries):
    return Spec(terms=tuple((entry,) for entry in entries))


def gradients(engine, jobs):
    return gradients_of(engine, *(StepLoss(job.spec, LOSSES, job.adapter) for job in jobs))


def random_tokens(rng, shortest, longest):
    return tuple(rng.randrange(4, 500) for _ in range(rng.randint(shortest, longest)))


def requests_for(adapter, seed, prompts=3, k=3, max_new_tokens=24):
    rng = Random(seed)
    texts = [(0, 5, 6, *random_tokens(rng, 1, 14)) for _ in range(prompts)]
    return [
        Request(adapter=adapter, prompt=text, max_new_tokens=max_new_tokens, temperature=0.8, top_p=0.95, seed=(i, j))
        for i, text in enumerate(texts)
        for j in range(k)
    ]


def job_for(adapter, seed, objectives=("sft", "kl")):
    """Siblings that share a prompt and part of a reply, with a repeat and a prefix among them."""
    rng, spans = Random(seed), []
    for _ in range(1 + seed % 3):
        prompt, opening = (0, 5, *random_tokens(rng, 1, 12)), random_tokens(rng, 2, 3)
        spans += [Span(prompt, opening + random_tokens(rng, 0, 12)) for _ in range(3)]
        spans += [spans[-1], Span(prompt, opening[:1])]
    entries = [
        Entry(task_id="t", sample=i, objective=name, weight=0.7, divisor=5, span=span, advantage=1.0)
        for i, span in enumerate(spans)
        for name in objectives
    ]
    return Job(adapter, spec_of(entries))


@pytest.mark.parametrize("family", FAMILIES)
def test_sampled_logprobs_equal_a_plain_forward_pass_through_peft(family, model_of, tmp_path):
    engine = make_engine(model_of(family))
    assert engine.description["fused"] == (family in FUSED)
    adapters = [trained_adapter(engine, seed) for seed in (1, 2)]
    requests = requests_for(adapters[0], 1) + requests_for(adapters[1], 2, prompts=2)
    models = {adapter: peft_model(model_of(family), adapter, tmp_path) for adapter in adapters}
    replies = engine.sample(requests)
    assert len({len(reply.tokens) for reply in replies}) > 2
    for request, reply in zip(requests, replies, strict=True):
        expected = plain_logprobs(models[request.adapter], reply.prompt, reply.tokens)
        assert reply.logprobs == pytest.approx(expected[range(len(reply.tokens)), reply.tokens].tolist(), abs=2e-4)
        assert reply.first_token_rank == (expected[0] > expected[0, reply.tokens[0]]).sum()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_packs_gradients_equal_plain_backward_passes_through_peft(family, model_of, tmp_path):
    engine = make_engine(model_of(family))
    jobs = [job_for(trained_adapter(engine, seed), seed) for seed in (3, 4)]
    for job, gradient in zip(jobs, gradients(engine, jobs), strict=True):
        model, total = peft_model(model_of(family), job.adapter, tmp_path), 0
        for span in (entry.span for entry in job.spec.entries if entry.objective == "sft"):
            policy = plain_logprobs(model, span.context, span.target)
            with model.disable_adapter(), torch.no_grad():
                reference = plain_logprobs(model, span.context, span.target)
            total += -policy[range(len(policy)), span.target].mean() + (policy.exp() * (policy - reference)).sum()
        (total * 0.7 / 5).backward()
        assert sum(gradient.losses.values()) == pytest.approx(total.item() * 0.7 / 5, rel=1e-4)
        assert relative_error(gradient.values, peft_gradient(model, engine)) < 1e-4


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_samples_do_not_depend_on_pack_mates_or_batch_size(family, model_of):
    engine, cramped = make_engine(model_of(family)), make_engine(model_of(family), decode_rows=2, micro_batch_tokens=9)
    own = requests_for(trained_adapter(engine, 1), 1)
    others = [request for seed in (2, 3) for request in requests_for(trained_adapter(engine, seed), seed, k=20)]
    alone = [reply.tokens for reply in engine.sample(own)]
    assert [reply.tokens for reply in engine.sample(others + own)[len(others) :]] == alone
    assert [reply.tokens for reply in cramped.sample(own)] == alone
    assert len(set(alone)) == len(alone)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("micro_batch_tokens", [1, 40])
def test_gradient_does_not_depend_on_micro_batches_or_pack_mates(family, micro_batch_tokens, model_of):
    engine = make_engine(model_of(family))
    jobs = [job_for(trained_adapter(engine, seed), seed) for seed in range(3)]
    packed = gradients(make_engine(model_of(family), micro_batch_tokens=micro_batch_tokens), jobs)
    for job, gradient in zip(jobs, packed, strict=True):
        assert relative_error(gradient.values, gradients(engine, [job])[0].values) < 1e-5


@pytest.mark.parametrize("family", [*(pytest.param(each, marks=pytest.mark.slow) for each in FUSED[:-1]), FUSED[-1]])
def test_long_replies_on_the_fused_path_equal_the_general_one(family, model_of):
    replies = []
    for fused in (True, False):
        engine = make_engine(model_of(family), fused=fused)
        engine.tokenizer.end_tokens = frozenset()
        requests = requests_for(trained_adapter(engine, 1), 1, prompts=2, k=2)
        replies.append(engine.sample([replace(r, max_new_tokens=90 * (i + 1)) for i, r in enumerate(requests)]))
    assert [reply.tokens for reply in replies[0]] == [reply.tokens for reply in replies[1]]


@pytest.fixture(scope="module")
def both_paths(llama):
    return make_engine(llama), make_engine(llama, fused=False)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.lists(st.integers(4, 6), min_size=1, max_size=20)), min_size=1, max_size=8)
)
def test_shared_prefixes_never_leak_between_rows(both_paths, sequences):
    adapters = [trained_adapter(both_paths[0], seed) for seed in range(3)]
    rows = [Row(adapters[owner], tuple(tokens), len(tokens)) for owner, tokens in sorted(sequences)]
    with torch.no_grad():
        shared, plain = (engine.backbone.hidden(rows, lora_of(rows, torch.float32)) for engine in both_paths)
    assert relative_error(shared, plain) < 1e-5


def test_long_rows_give_the_same_gradient_on_both_paths(both_paths):
    rng, job = Random(0), job_for(trained_adapter(both_paths[0], 1), 1)
    prompts = [random_tokens(rng, length, length) for length in (20, 128, 150)]
    spans = [Span(prompt, random_tokens(rng, 1, 250)) for prompt in prompts for _ in range(3)]
    entries = [replace(entry, span=span) for span in spans for entry in job.spec.entries[:2]]
    fused, general = (gradients(engine, [replace(job, spec=spec_of(entries))])[0] for engine in both_paths)
    assert relative_error(fused.values, general.values) < 1e-4


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
@pytest.mark.parametrize(("saturated", "packed"), [(1, True), (256, True), (1, False)])
def test_aliases_in_one_pass_get_the_gradients_of_separate_passes(family, saturated, packed, model_of, monkeypatch):
    monkeypatch.setattr(batching, "_CPU_SATURATED_TOKENS", saturated)
    if not packed:
        monkeypatch.setattr(linear, "_can_pack", lambda weight: False)
    engine = make_engine(model_of(family))
    jobs = [job_for(trained_adapter(engine, seed), seed) for seed in (1, 2)]
    jobs = [replace(job, spec=spec_of(job.spec.entries[3:])) for job in jobs]  # so that the objectives' rows differ
    split = step_gradients(engine, {StepLoss(job.spec, LOSSES, job.adapter): True for job in jobs}, {})
    for job, gradient in zip(jobs, split, strict=True):
        for name in LOSSES:
            alone = replace(job, spec=spec_of(entry for entry in job.spec.entries if entry.objective == name))
            assert relative_error(gradient.parts[name], gradients(engine, [alone])[0].values) < 1e-5


def test_unpacked_weights_give_the_same_gradient(llama, monkeypatch):
    engine = make_engine(llama)
    job = job_for(trained_adapter(engine, 1), 1)
    [packed] = gradients(engine, [job])
    monkeypatch.setattr(linear, "_can_pack", lambda weight: False)
    assert relative_error(gradients(make_engine(llama), [job])[0].values, packed.values) < 1e-5


@pytest.mark.parametrize("family", ["qwen2", "gemma2"])
def test_bfloat16_stays_close_to_float32(family, model_of):
    exact, rounded = make_engine(model_of(family)), make_engine(model_of(family), "bfloat16")
    job = job_for(trained_adapter(exact, 2), 2)
    assert 0 < relative_error(gradients(rounded, [job])[0].values, gradients(exact, [job])[0].values) < 0.05
    requests = [replace(request, temperature=0, max_new_tokens=1) for request in requests_for(job.adapter, 1)]
    for low, high in zip(rounded.sample(requests), exact.sample(requests), strict=True):
        assert low.logprobs == pytest.approx(high.logprobs, abs=0.1)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_kl_is_zero_at_the_first_step_with_dropout_off(family, model_of):
    engine = make_engine(model_of(family))
    [gradient] = gradients(engine, [job_for(engine.new_adapter(0), 1, ("kl",))])
    assert gradient.losses["kl"] == pytest.approx(0, abs=1e-5)


def test_one_runs_nan_reaches_neither_its_weights_nor_its_pack_mates(llama):
    engine = make_engine(llama)
    broken, sound = (job_for(trained_adapter(engine, seed), seed) for seed in (3, 1))
    broken.adapter.values[0] = torch.nan
    both = gradients(engine, [broken, sound])
    assert relative_error(both[1].values, gradients(engine, [sound])[0].values) < 1e-5
    before, optimizer = broken.adapter.values.clone(), Optimizer(broken.adapter, TrainConfig())
    assert optimizer.step(both[0].values, 1e-3) is None
    assert torch.equal(broken.adapter.values[1:], before[1:])


def test_steps_equal_adamw_with_clipping_on_a_peft_model(llama, tmp_path):
    engine = make_engine(llama)
    job = job_for(trained_adapter(engine, 1), 1, ("sft",))
    model, start = peft_model(llama, job.adapter, tmp_path), job.adapter.values.clone()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    plain, ours = torch.optim.AdamW(parameters, lr=1e-3, weight_decay=0), Optimizer(job.adapter, TrainConfig(lr=1e-3))
    for _ in range(3):
        plain.zero_grad()
        for span in (entry.span for entry in job.spec.entries):
            logprobs = plain_logprobs(model, span.context, span.target)
            (-logprobs[range(len(logprobs)), span.target].mean() * 0.7 / 5).backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0).item()
        plain.step()
        assert ours.step(gradients(engine, [job])[0].values, 1e-3) == pytest.approx(norm, rel=1e-3)
        assert norm > 1
    for parameter in parameters:
        parameter.grad = parameter.detach()
    assert relative_error(job.adapter.values - start, peft_gradient(model, engine) - start.cpu()) < 1e-2


def test_replies_stop_on_any_end_token_and_a_cut_off_one_gains_none(llama):
    engine = make_engine(llama)
    replies = engine.sample(requests_for(None, 0, k=20, max_new_tokens=8))
    ends = engine.tokenizer.end_tokens
    assert len({reply.tokens[-1] for reply in replies} & ends) > 1
    assert any(reply.truncated for reply in replies)
    for reply in replies:
        assert not set(reply.tokens[:-1]) & ends
        assert reply.truncated == (reply.tokens[-1] not in ends)
        assert not reply.truncated or len(reply.tokens) == 8


def test_the_checkpoints_sampling_settings_decide_nothing(llama):
    requests = [Request(adapter=None, prompt=(0, 9), max_new_tokens=1, temperature=1, seed=(i,)) for i in range(600)]
    # The checkpoint says top_k=1, and transformers' default is 50.
    assert len({reply.tokens for reply in make_engine(llama).sample(requests)}) > 100


def test_each_prompt_is_read_once_and_finished_rows_leave_the_batch(llama, monkeypatch):
    engine, sizes = make_engine(llama), []
    if engine.device.type == "cuda":
        pytest.skip("CUDA graphs keep finished rows until half the batch is done")
    forward = engine.backbone.forward
    monkeypatch.setattr(
        engine.backbone, "forward", lambda tokens, *rest: sizes.append(len(tokens)) or forward(tokens, *rest)
    )
    replies = engine.sample(requests_for(None, 0, prompts=1, k=8))
    assert sizes[0] == len(replies[0].prompt)
    assert sum(sizes[1:]) == sum(len(reply.tokens) - 1 for reply in replies)


def test_logits_exist_only_where_a_loss_reads_them(llama, monkeypatch):
    engine, sizes = make_engine(llama), []
    logits = engine.backbone.logits
    monkeypatch.setattr(engine.backbone, "logits", lambda hidden: sizes.append(len(hidden)) or logits(hidden))
    job = job_for(engine.new_adapter(0), 2, ("sft",))
    gradients(engine, [job])
    assert sum(sizes) == sum(span.positions for span in {entry.span for entry in job.spec.entries})


def test_running_out_of_memory_splits_the_batch_and_says_so(llama, monkeypatch):
    engine = make_engine(llama)
    job = job_for(trained_adapter(engine, 2), 2)
    requests = requests_for(job.adapter, 1, k=20)
    expected_gradient, expected_replies = gradients(engine, [job])[0], engine.sample(requests)
    forward = engine.backbone.forward

    def forward_in_little_memory(tokens, *rest):
        if len(tokens) > 40:
            raise torch.OutOfMemoryError
        return forward(tokens, *rest)

    monkeypatch.setattr(engine.backbone, "forward", forward_in_little_memory)
    assert [reply.tokens for reply in engine.sample(requests)] == [reply.tokens for reply in expected_replies]
    assert relative_error(gradients(engine, [job])[0].values, expected_gradient.values) < 1e-5
    assert "out of memory" in engine.notes[-1]


@pytest.mark.parametrize(("vocabulary", "top_p", "spread"), [(37, 0.95, 2), (64, 0.5, 1), (300, 0.1, 0.3), (50, 1, 1)])
def test_top_p_draws_from_the_sorted_nucleus(vocabulary, top_p, spread):
    probabilities = (spread * torch.randn(vocabulary, generator=torch.Generator().manual_seed(0))).softmax(0)
    ordered, tokens = probabilities.double().sort(descending=True)
    nucleus = ordered.cumsum(0) - ordered < top_p
    draws = 20_000
    generators = [np.random.default_rng(row) for row in range(draws)]
    counts = Counter(sample_nucleus(probabilities.repeat(draws, 1), top_p, generators).tolist())
    assert set(counts) == set(tokens[nucleus].tolist())
    expected = ordered[nucleus] / ordered[nucleus].sum() * draws
    assert stats.chisquare([counts[token] for token in tokens[nucleus].tolist()], expected).pvalue > 0.001


def test_temperature_shapes_the_distribution(llama, tmp_path):
    engine = make_engine(llama)
    adapter = trained_adapter(engine, 1)
    requests = [
        Request(adapter=adapter, prompt=(0, 9), max_new_tokens=1, temperature=0.3, seed=(i,)) for i in range(4000)
    ]
    counts = Counter(reply.tokens[0] for reply in engine.sample(requests))
    probabilities, tokens = (plain_logprobs(peft_model(llama, adapter, tmp_path), (0, 9))[0] / 0.3).softmax(0).topk(8)
    observed, expected = [counts[token] for token in tokens.tolist()], (4000 * probabilities).tolist()
    assert stats.chisquare([*observed, 4000 - sum(observed)], [*expected, 4000 - sum(expected)]).pvalue > 0.001


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_auto_precision_is_bfloat16_only_where_it_is_native(native, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert hardware.pick_dtype(ModelConfig(), torch.device("cpu")) == expected
    assert hardware.pick_dtype(ModelConfig(), torch.device("mps")) == torch.float32


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_device_prefers_an_accelerator(cuda, mps, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert hardware.pick_device(ModelConfig()).type == expected


def test_the_cpu_allocators_refusal_counts_as_out_of_memory():
    with pytest.raises(RuntimeError) as refusal:
        torch.empty(2**58, dtype=torch.uint8)
    assert hardware.is_out_of_memory(refusal.value)
    assert not hardware.is_out_of_memory(RuntimeError("shapes differ"))


def test_a_containers_memory_limit_is_respected(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("3000\n")
    (tmp_path / "memory.stat").write_text("anon 1000\nfile 1500\n")
    monkeypatch.setattr(hardware, "_own_cgroups", lambda: [tmp_path / "unlimited", tmp_path])
    assert hardware.free_bytes(torch.device("cpu")) == 2000


@pytest.mark.parametrize("fused", [True, False])
def test_a_finished_batch_frees_its_cache_without_the_garbage_collector(fused, llama):
    engine = make_engine(llama, fused=fused)
    generation = engine.start(requests_for(engine.new_adapter(0), 0, prompts=1, k=1))
    generation.draw()
    generation.advance()
    assert generation.live
    decoder = weakref.ref(generation._decoder)
    gc.disable()
    try:
        del generation
        assert decoder() is None
    finally:
        gc.enable()
