"""Each objective's share of the gradient, measured and balanced."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from support import adapter_of, harness, needs_repeatable_training, quick, relative_error, rows

from harness.training import learning
from harness.training.optimizer import Optimizer
from harness.training.shares import Gram
from harness.training.step_loss import WHOLE


@pytest.fixture
def computed(monkeypatch):
    """The gradients of each pass, for the first run of the pack."""
    seen, real = [], learning.step_gradients

    def recording(*arguments):
        gradients = real(*arguments)
        seen.append({name: part.double() for name, part in gradients[0].parts.items()})
        return gradients

    monkeypatch.setattr(learning, "step_gradients", recording)
    return seen


@pytest.mark.parametrize("losses", ["default", "historical"])
@needs_repeatable_training
def test_the_parts_add_up_to_the_whole_and_measuring_changes_nothing(losses, llama, tmp_path, computed):
    for name, every in (("with", 1), ("without", 0)):
        options = [*quick(llama, tmp_path / name), f"train.gradient_shares_every={every}", f"train.kl_every={every}"]
        assert harness("run", "-m", *options, f"losses={losses}", "arm=default,sft_only") == 0
    for run in ("default-seed0", "sft_only-seed0"):
        assert adapter_of(tmp_path / "with" / run).equal(adapter_of(tmp_path / "without" / run))
    for whole, parts, step in zip(
        computed[:6:2], computed[1:6:2], rows(tmp_path / "with/default-seed0", "steps"), strict=True
    ):
        total = whole[WHOLE]
        assert set(parts) >= {"sft", "coh", "kto", "kl"}
        assert relative_error(sum(parts.values()), total) < 1e-4
        expected = {name: float(part @ total / total.norm() ** 2) for name, part in parts.items()}
        assert step["gradient"]["share"] == pytest.approx(expected, abs=1e-5)
        cosine = torch.cosine_similarity(parts["coh"], parts["sft"], dim=0).item()
        assert step["gradient"]["cosine"]["coh/sft"] == pytest.approx(cosine, abs=1e-5)
    assert rows(tmp_path / "with/sft_only-seed0", "steps")[0]["gradient"]["share"] == {"sft": 1}


class TestBalance:
    def test_the_optimizer_gets_the_requested_shares_and_a_plain_anchor(self, llama, tmp_path, computed, monkeypatch):
        applied, step = [], Optimizer.step
        monkeypatch.setattr(Optimizer, "step", lambda self, total, lr: applied.append(total) or step(self, total, lr))
        assert harness("run", *quick(llama, tmp_path), "arm.balance=true") == 0
        asked = {"sft": 0.1, "coh": 1, "kto": 1, "unlike": 0.5, "kl": 0.05}
        for parts, total, row in zip(computed, applied, rows(tmp_path / "default-seed0", "steps"), strict=True):
            weights = row["balance"]["weight"]
            assert (weights["kl"], row["balance"]["at_limit"]) == (0.05, [])
            scaled = {name: weights[name] / asked[name] * parts[name] for name in parts}
            assert relative_error(total, sum(scaled.values())) < 1e-5
            del scaled["kl"], parts["kl"]
            balanced = sum(scaled.values())
            shares = {name: float(part @ balanced / balanced.norm() ** 2) for name, part in scaled.items()}
            assert shares == pytest.approx({name: asked[name] / sum(map(asked.get, parts)) for name in parts}, abs=1e-4)
            assert shares == pytest.approx(row["balance"]["requested_share"], abs=1e-4)
            assert balanced.norm().item() == pytest.approx(sum(parts.values()).norm().item(), rel=1e-4)

    def test_one_objective_trains_as_it_does_unbalanced(self, llama, tmp_path):
        assert harness("run", "-m", *quick(llama, tmp_path), "arm=kto_paired", "arm.balance=true,false") == 0
        assert relative_error(*map(adapter_of, tmp_path.glob("kto*"))) < 1e-3

    @given(st.integers(0, 10**6), st.integers(2, 5))
    def test_the_scales_minimise_the_convex_objective(self, seed, count):
        rng = np.random.default_rng(seed)
        vectors = (rng.normal(size=(count, 8)) + rng.normal(size=(count, 1)) * rng.normal(size=8)) * 10 ** rng.uniform(
            -2, 2, (count, 1)
        )
        weights = rng.uniform(0.05, 2, count)
        gram = Gram([str(n) for n in range(count)], vectors @ vectors.T)
        scales = np.array(list(gram.balancing_scales(dict(zip(gram.names, weights, strict=True)), np.inf).values()))
        norms = np.linalg.norm(vectors, axis=1)

        def convex(logs):
            return 0.5 * np.sum((np.exp(logs) / norms @ vectors) ** 2) - weights @ logs

        best = np.exp(optimize.minimize(convex, np.zeros(count), tol=1e-10).x) / norms
        assert scales / scales[0] == pytest.approx(best / best[0], rel=1e-3)

    @pytest.mark.parametrize(
        ("other", "expected"),
        [([0, 1e-9], {"a": 0.5**0.5, "b": 100}), ([0, 0], {"a": 1}), ([-1, 0], {}), ([np.nan, 0], {"a": 1})],
        ids=["almost nothing", "nothing", "the opposite", "not finite"],
    )
    def test_a_degenerate_gradient_is_not_blown_up(self, other, expected):
        gram = Gram.of({"a": torch.tensor([1.0, 0]), "b": torch.tensor(other, dtype=torch.float32)})
        assert gram.balancing_scales({"a": 1, "b": 1}, 100) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("steps", "measured"), [(3, []), (20, [7, 15])])
def test_it_is_measured_on_a_sample_of_steps(steps, measured, llama, tmp_path):
    options = [f"train.steps={steps}", "train.gradient_shares_every=8", "eval.limit=0"]
    assert harness("run", *quick(llama, tmp_path), *options) == 0
    assert [row["step"] for row in rows(tmp_path / "default-seed0", "steps") if "gradient" in row] == measured
