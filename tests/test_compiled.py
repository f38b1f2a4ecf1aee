"""The CPU's compiled sampler against the plain one."""

from dataclasses import replace

import pytest
import torch
from support import make_engine, trained_adapter
from test_engine import requests_for

from harness.engine import compiler, hardware
from harness.engine.paged_decoder import PagedDecoder

OBSTACLE = compiler.why_not_compiled(torch.device("cpu"))
pytestmark = pytest.mark.skipif(OBSTACLE is not None, reason=str(OBSTACLE))


@pytest.fixture(scope="module", autouse=True)
def _on_the_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware, "pick_device", lambda config: torch.device("cpu"))
        yield


@pytest.fixture(scope="module")
def engines(model_of):
    """A compiled one that reads its prompts in several batches, and a plain one."""
    both = make_engine(model_of("qwen3"), compile=True, micro_batch_tokens=20), make_engine(model_of("qwen3"))
    for engine in both:
        engine.tokenizer.end_tokens = frozenset()
    return both


def ragged(engine, seeds):
    """Rows of several adapters, mixed, that end before and after a page is full."""
    requests = [each for seed in seeds for each in requests_for(trained_adapter(engine, seed), seed, prompts=2, k=2)]
    return [replace(each, max_new_tokens=2 + 19 * (n % 5)) for n, each in enumerate(requests[::2] + requests[1::2])]


def test_it_draws_what_the_plain_sampler_draws(engines):
    requests = ragged(engines[0], (1, 2, 3))
    assert isinstance(engines[0].start(requests)._decoder, PagedDecoder)
    for fast, plain in zip(*(engine.sample(requests) for engine in engines), strict=True):
        assert fast.tokens == plain.tokens
        assert fast.logprobs == pytest.approx(plain.logprobs, abs=2e-4)


def test_a_batch_that_joins_another_draws_what_it_draws_alone(engines):
    first, second = ragged(engines[0], (1,)), ragged(engines[0], (2,))
    running, newcomer = engines[0].start(first), engines[0].start(second)
    drafts = running.live + newcomer.live
    while running.live:
        running.draw()
        running.advance()
        if newcomer and len(running.live[0].tokens) == 5:
            assert running.absorb(newcomer)
            newcomer = None
    assert [tuple(draft.tokens) for draft in drafts] == [reply.tokens for reply in engines[1].sample(first + second)]


def test_one_runs_nan_does_not_reach_its_pack_mates(engines):
    broken, sound = ragged(engines[0], (1,)), ragged(engines[0], (2,))
    broken[0].adapter.values[:] = torch.nan
    together = engines[0].sample(broken + sound)[len(broken) :]
    assert [reply.tokens for reply in together] == [reply.tokens for reply in engines[1].sample(sound)]


def test_a_later_engine_finds_the_code_in_the_cache(engines, model_of, monkeypatch):
    requests = ragged(engines[0], (1,))
    expected = engines[0].sample(requests[:1])
    monkeypatch.setattr(compiler, "_compile", None)
    later = make_engine(model_of("qwen3"), compile=True)
    assert later.sample(requests[:1])[0].tokens[0] == expected[0].tokens[0]
    assert later.notes == []


@pytest.mark.parametrize(("fault", "note"), [("missing", "there is no C++ compiler"), ("failing", "it broke")])
def test_without_a_working_compiler_it_samples_the_same_and_says_so(fault, note, llama, monkeypatch):
    def failing(*_):
        raise RuntimeError("it broke")

    monkeypatch.setattr(compiler, "_compile", failing)
    if fault == "missing":
        monkeypatch.setenv("CXX", "no-such-compiler")
    engine, requests = make_engine(llama, compile=True), requests_for(None, 1)
    assert engine.sample(requests) == make_engine(llama).sample(requests)
    assert note in engine.notes[-1]
