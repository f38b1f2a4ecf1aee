"""Compiled code against the plain PyTorch that it stands in for. Without a GPU, Triton's interpreter runs."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from scipy import stats
from support import relative_error, trained_adapter
from test_engine import gradients, job_for, requests_for

from harness.config import EngineConfig, LoraConfig, ModelConfig
from harness.engine import kernels, linear, softmax
from harness.engine.engine import Engine
from harness.engine.queries import Query
from harness.records import Span

pytest.importorskip("triton", reason="Triton has no build for this system")

from harness.engine.cuda import decoder, vocabulary

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")  # the interpreter's


def engines(folder, monkeypatch, rank=4):
    """One with Triton's kernels, and a plain one."""
    monkeypatch.setattr(linear, "_can_pack", lambda weight: False)
    arguments = ModelConfig(name=str(folder), dtype="float32"), LoraConfig(rank=rank, alpha=6)
    plain = Engine(*arguments, EngineConfig(compile=False))
    monkeypatch.setattr("harness.engine.engine.choose_kernels", lambda *_: kernels.triton_kernels())
    return Engine(*arguments, EngineConfig()), plain


def assert_scores_agree(plain, requests, replies):
    queries = [
        Query(each.adapter, Span(reply.prompt, reply.tokens)) for each, reply in zip(requests, replies, strict=True)
    ]
    for reply, scores in zip(replies, plain.score(queries), strict=True):
        assert reply.logprobs == pytest.approx(scores.logprob_T.tolist(), abs=2e-4)


@pytest.mark.parametrize(("family", "rank"), [("llama", 0), ("qwen2", 4), ("qwen3", 24)])
def test_the_triton_decoder_reads_as_a_plain_pass_does(family, rank, model_of, monkeypatch):
    # So that these small models have several parts of each kind.
    monkeypatch.setattr(decoder, "_STATE_TILE", 16)
    monkeypatch.setattr(decoder, "_GATE_TILE", 32)
    monkeypatch.setattr(decoder, "_KEY_BLOCK_BYTES", 1)
    monkeypatch.setattr(decoder, "_SPLITS", (2,))
    fast, plain = engines(model_of(family), monkeypatch, rank or 4)
    adapters = [trained_adapter(fast, seed) if rank else None for seed in (1, 2)]
    requests = requests_for(adapters[0], 1, prompts=1, k=2, max_new_tokens=3)
    requests.insert(1, replace(requests[0], adapter=adapters[1], prompt=tuple(range(5, 40)), max_new_tokens=4))
    assert_scores_agree(plain, requests, fast.sample(requests))


def test_a_batch_that_joins_an_overlapped_one_draws_what_it_draws_alone(llama, monkeypatch):
    fast, _ = engines(llama, monkeypatch)
    first = requests_for(trained_adapter(fast, 1), 1, prompts=1, k=2, max_new_tokens=3)
    second = requests_for(trained_adapter(fast, 2), 2, prompts=1, k=1, max_new_tokens=2)
    expected = [reply.tokens for reply in fast.sample(first + second)]
    running, newcomer = fast.start(first), fast.start(second)
    drafts = running.live + newcomer.live
    running.draw()
    drafts[0].stopped = True
    running.advance()
    assert running.absorb(newcomer)
    while running.live:
        running.draw()
        running.advance()
    assert [tuple(draft.tokens) for draft in drafts] == [expected[0][:1], *expected[1:]]


def test_triton_gives_the_plain_gradient(model_of, monkeypatch):
    fast, plain = engines(model_of("qwen3"), monkeypatch)
    job = job_for(trained_adapter(fast, 3), 3)
    assert relative_error(gradients(fast, [job])[0].values, gradients(plain, [job])[0].values) < 1e-5


@pytest.mark.parametrize("has_reference", [True, False])
def test_triton_measures_logits_as_plain_code_does(has_reference):
    generator = torch.Generator().manual_seed(0)
    logits, reference = (3 * torch.randn(2, 5, 1003, generator=generator)).to(DEVICE)
    targets = torch.tensor([[0], [7], [1002], [500], [3]], device=DEVICE)
    results = []
    for measure in (vocabulary.measure, softmax.measure):
        expendable = reference.clone() if has_reference else None
        slopes = softmax.Slopes(torch.empty_like(logits), expendable, torch.empty_like(logits))
        results.append([measure(logits, expendable, targets, slopes, entropy=True), *slopes])
    torch.testing.assert_close(*results, equal_nan=True, check_stride=False, atol=1e-5, rtol=1e-4)


def drawn(logits, count, temperature, top_p):
    settings = torch.tensor([[0, temperature, top_p, 2**40 + seed] for seed in range(count)], dtype=torch.float64)
    return vocabulary.draw(logits[None].to(DEVICE), settings.to(DEVICE)).cpu().unbind(1)


@pytest.mark.parametrize(
    ("size", "temperature", "top_p"), [(37, 0.8, 0.7), pytest.param(9, 1, 1, marks=pytest.mark.slow)]
)
def test_triton_draws_from_the_sorted_nucleus(size, temperature, top_p):
    logits = torch.randn(size, generator=torch.Generator().manual_seed(0))
    ordered, order = (logits.double() / temperature).softmax(0).sort(descending=True)
    nucleus = ordered.cumsum(0) - ordered < top_p
    count = 200_000 if DEVICE.type == "cuda" else 100
    tokens, logprobs, ranks, entropies = drawn(logits, count, temperature, top_p)
    counts = Counter(tokens.tolist())
    assert set(counts) <= set(order[nucleus].tolist())
    expected = ordered[nucleus] / ordered[nucleus].sum() * count
    assert stats.chisquare([counts[token] for token in order[nucleus].tolist()], expected).pvalue > 0.001
    plain = logits.double().log_softmax(0)
    torch.testing.assert_close(logprobs, plain[tokens.long()], atol=1e-5, rtol=0)
    assert torch.equal(order[ranks.long()], tokens.long())
    assert entropies[0].item() == pytest.approx(-(plain.exp() * plain).sum().item(), abs=1e-5)


def test_a_greedy_draw_takes_the_first_of_the_likeliest_and_a_broken_row_stays_in_the_vocabulary():
    logits = torch.zeros(70).index_fill(0, torch.tensor([20, 35, 69]), 1)
    assert drawn(logits, 2, 0, 1)[0].tolist() == [20, 20]
    for broken in (torch.nan, torch.inf):
        tokens, logprobs, *_ = drawn(torch.full((70,), broken), 1, 1, 0.9)
        assert 0 <= tokens.item() < 70 and logprobs.isnan().all()
