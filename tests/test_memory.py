"""Activation checkpointing, and the estimate of a model's size."""

import pytest
import torch
from support import FAMILIES, make_engine, relative_error, trained_adapter
from transformers import AutoConfig, AutoModelForCausalLM

from harness.engine.footprint import Footprint
from harness.engine.gradients import LossTerm
from harness.engine.queries import Query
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
    assert Footprint.of(config.to_dict(), 16, 2).weight_bytes == pytest.approx(2 * parameters, rel=0.01)
