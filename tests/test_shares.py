"""Each objective's share of the gradient."""

import pytest
import torch
from support import adapter_of, harness, quick, relative_error, rows

from harness import loop
from harness.engine import shares


@pytest.mark.parametrize("losses", ["default", "historical"])
def test_the_parts_add_up_to_the_whole_and_measuring_changes_nothing(losses, llama, tmp_path, monkeypatch):
    seen = []

    def measure(engine, jobs, totals):
        seen.append((shares.objective_gradients(engine, jobs, totals)[0], totals[0].values.clone()))
        return shares.gradient_shares(engine, jobs, totals)

    monkeypatch.setattr(loop, "gradient_shares", measure)
    for name, every in (("with", 1), ("without", 0)):
        options = [*quick(llama, tmp_path / name), f"train.gradient_shares_every={every}", f"losses={losses}"]
        assert harness("run", "-m", *options, "arm=default,sft_only") == 0
    measured, plain = (tmp_path / name / "default-seed0" for name in ("with", "without"))
    assert adapter_of(measured).equal(adapter_of(plain))
    for (parts, total), step in zip(seen, rows(measured, "steps"), strict=True):
        assert set(parts) >= {"sft", "coh", "kto", "kl"}
        assert relative_error(sum(parts.values()), total) < 1e-4
        expected = {
            name: float(part.double() @ total.double() / total.double().norm() ** 2) for name, part in parts.items()
        }
        assert step["gradient"]["share"] == pytest.approx(expected, abs=1e-5)
        cosine = torch.cosine_similarity(parts["coh"], parts["sft"], dim=0).item()
        assert step["gradient"]["cosine"]["coh/sft"] == pytest.approx(cosine, abs=1e-5)
    assert rows(tmp_path / "with/sft_only-seed0", "steps")[0]["gradient"]["share"] == {"sft": 1}


@pytest.mark.parametrize(("steps", "measured"), [(3, []), (20, [7, 15])])
def test_it_is_measured_on_a_sample_of_steps(steps, measured, llama, tmp_path):
    options = [f"train.steps={steps}", "train.gradient_shares_every=8", "eval.limit=0"]
    assert harness("run", *quick(llama, tmp_path), *options) == 0
    assert [row["step"] for row in rows(tmp_path / "default-seed0", "steps") if "gradient" in row] == measured
