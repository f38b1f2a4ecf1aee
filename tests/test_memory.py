"""Activation checkpointing, and the estimate of a model's size."""

import shutil
from dataclasses import asdict

import pytest
import torch
from support import FAMILIES, make_engine, relative_error, trained_adapter
from test_engine import gradients, job_for, requests_for
from transformers import AutoConfig, AutoModelForCausalLM

from harness.config import EngineConfig
from harness.engine import footprint, linear
from harness.engine.footprint import Footprint
from harness.engine.gradients import LossTerm
from harness.engine.queries import Query
from harness.engine.sizes import BatchSizes
from harness.records import Span


def gradient_and_kept_values(engine):
    adapter = trained_adapter(engine, 1)
    query = Query(adapter, Span((0, 5, 6), tuple(range(20, 100))))
    term = LossTerm([query], lambda scores: -scores[0].logprob_T.mean(), 1.0)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept.append(tensor.shape) or tensor, lambda each: each
    ):
        gradient = engine.gradients([term]).by_adapter[adapter]
    return gradient, sum(shape.numel() for shape in kept if shape[-1:] != (600,))  # the logits are kept either way


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sequence_longer_than_a_micro_batch_is_recomputed_to_the_same_gradient(family, model_of):
    plain, kept = gradient_and_kept_values(make_engine(model_of(family)))
    recomputed, kept_then = gradient_and_kept_values(make_engine(model_of(family), micro_batch_tokens=40))
    assert relative_error(recomputed, plain) < 1e-5
    assert kept_then < kept / 3


@pytest.mark.parametrize("family", ["llama", "qwen3", "mixtral", "qwen2_moe", "qwen3_moe", "olmoe", "gpt_oss"])
def test_the_estimate_counts_the_weights_of_a_full_size_model(family):
    config = AutoConfig.for_model(family, num_hidden_layers=2)
    with torch.device("meta"):
        parameters = AutoModelForCausalLM.from_config(config).num_parameters()
    assert Footprint.of(config.to_dict(), 16, 2, on_cpu=False, fused=False).weight_bytes == pytest.approx(
        2 * parameters, rel=0.01
    )


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_a_large_model_is_held_once_as_it_was_stored_and_gives_the_same_results(
    stored, model_of, tmp_path, monkeypatch
):
    folder = shutil.copytree(model_of("qwen2"), tmp_path / "model")
    AutoModelForCausalLM.from_pretrained(model_of("qwen2"), dtype=stored).save_pretrained(folder)
    roomy = make_engine(folder)
    monkeypatch.setattr(footprint, "_LARGE_WEIGHT_BYTES", 0)
    monkeypatch.setattr(linear, "_WIDENED_ROWS", 20)
    frugal = make_engine(folder)
    job = job_for(trained_adapter(roomy, 2), 2)
    assert relative_error(gradients(frugal, [job])[0].values, gradients(roomy, [job])[0].values) < 1e-5
    requests = requests_for(job.adapter, 1)
    assert [reply.tokens for reply in frugal.sample(requests)] == [reply.tokens for reply in roomy.sample(requests)]
    projection = frugal.backbone.layers[0].qkv.linear
    assert projection._transposed is None
    assert projection.weight.dtype == (stored if frugal.device.type == "cpu" else torch.float32)


def test_a_cpu_spends_memory_on_the_cache_only_while_that_buys_speed():
    config = AutoConfig.for_model("llama", hidden_size=2048, num_hidden_layers=24).to_dict()
    model = Footprint.of(config, 16, 2, on_cpu=True, fused=True)
    roomy, cramped = (BatchSizes.that_fit(model, gigabytes * 10**9, EngineConfig()) for gigabytes in (100, 4))
    assert 1e9 < roomy.rows_that_fit(100) * 100 * model.cache_bytes_per_token <= 1.5e9
    assert (roomy.rows_that_fit(2000), cramped.rows_that_fit(2000)) == (16, 3)
    older = {name: size for name, size in asdict(roomy).items() if name != "ample_cache_tokens"}
    assert roomy.resumed(older, EngineConfig()) == roomy
