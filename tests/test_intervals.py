"""Intervals that neither overstate nor shrug."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.coverage import simulate
from harness.analysis.intervals import MOST_SEEDS, holm, paired_change, paired_changes, seeds_to_settle


def test_the_interval_against_a_calculation_by_hand():
    grid = np.array([[1, 1, 0, 0, -1] * 20, [1, 0, 1, 0, 0] * 20, [1, 1, 1, 1, 0] * 20], float)
    between_seeds, between_tasks = grid.mean(1).var(ddof=1) / 3, grid.mean(0).var(ddof=1) / 100
    left = grid - grid.mean(0) - grid.mean(1)[:, None] + grid.mean()
    residual = (left**2).sum() / (2 * 99) / 300
    seed_part = stats.t.ppf(0.975, 2) ** 2 * (between_seeds - 0.85 * residual)
    task_part = stats.t.ppf(0.975, 99) ** 2 * (between_tasks - 0.15 * residual + 1 / 30000)
    assert paired_change(grid).low == pytest.approx(grid.mean() - math.sqrt(seed_part + task_part))


@pytest.mark.parametrize("tasks", [2, 5, 6, 7, 12, 40, 200])
def test_one_seeds_interval_agrees_with_its_exact_test(tasks):
    for gained, lost in product(range(min(tasks, 40) + 1), repeat=2):
        if gained + lost <= tasks:
            change = paired_change(np.array([[1.0] * gained + [-1.0] * lost + [0.0] * (tasks - gained - lost)]))
            exact = min(1, 2 * stats.binom.cdf(min(gained, lost), gained + lost, 0.5))
            assert change.p == pytest.approx(exact, abs=1e-11)
            assert (exact < 0.05) == (change.low > 0 or change.high < 0)


@given(st.integers(2, 5), st.integers(2, 60), st.integers(0, 1000))
def test_p_is_under_5_percent_exactly_when_the_interval_is_clear_of_zero(seeds, tasks, seed):
    rng = np.random.default_rng(seed)
    change = paired_change((rng.random((seeds, tasks)) < rng.uniform(0.4, 1)).astype(float) - (rng.random(tasks) < 0.3))
    assert (change.p < 0.05) == (change.low > 0 or change.high < 0)


@pytest.mark.parametrize("seeds", [1, 2, 5])
def test_tasks_that_all_change_alike_give_the_binomial_limit(seeds):
    assert paired_change(np.zeros((seeds, 40))).high == pytest.approx(1 - 0.025 ** (1 / 40), abs=0.01)
    two = paired_change(np.ones((seeds, 2)))
    assert (two.low <= 0, two.p) == (True, 0.5)


def test_two_seeds_that_agree_by_chance_are_not_precise():
    grid = np.array([[1.0] * 20 + [0.0] * 20, [0.0] * 20 + [1.0] * 20])
    assert paired_change(grid).high - 0.5 > 0.15


def test_coverage_and_false_verdicts_in_simulated_sweeps():
    designs = [(2, 13, 100), (3, 2, 300), (3, 6, 64), (5, 4, 300)]
    found = [simulate(seeds, arms, tasks, quietest=0.01, sweeps=300) for seeds, arms, tasks in designs]
    assert 0.94 <= np.mean([each.coverage for each in found]) <= 0.975
    assert min(each.noisiest_coverage for each in found) >= 0.88
    assert max(each.false_verdicts for each in found) <= 0.05


@pytest.mark.parametrize("arms", [1, 13])
def test_a_change_of_the_detectable_size_is_found_about_8_times_in_10(arms):
    rng = np.random.default_rng(0)

    def change(effect):
        return paired_change((rng.random((1, 400)) < 0.4 + effect).astype(float) - (rng.random(400) < 0.4), tests=arms)

    size = np.mean([change(0).detectable for _ in range(50)])
    assert 0.74 < np.mean([arms * change(size).p < 0.05 for _ in range(600)]) < 0.86


def test_a_noisy_arm_is_not_made_to_look_quiet():
    rng = np.random.default_rng(0)
    quiet = [(rng.random((3, 500)) < 0.1).astype(float) for _ in range(5)]
    noisy = (rng.random((3, 500)) < np.array([[0.1], [0.3], [0.5]])).astype(float)
    assert paired_changes([noisy, *quiet])[0].low < 0


def test_holm_steps_down_and_skips_what_was_not_tested():
    assert holm([0.01, 0.04, math.nan, 0.03, 0.005]) == pytest.approx([0.03, 0.06, math.nan, 0.06, 0.02], nan_ok=True)


def test_the_seeds_said_to_settle_a_lead_mostly_do_and_half_of_them_mostly_do_not():
    rng = np.random.default_rng(0)
    by_task = rng.normal(0, 0.1, 400)

    def leads(seeds):
        return 0.04 + by_task - by_task.mean() + rng.normal(0, 0.06, (seeds, 1)) + rng.normal(0, 0.3, (seeds, 400))

    needed = int(np.median([seeds_to_settle(leads(5), 1) or MOST_SEEDS for _ in range(60)]))
    found = [np.mean([paired_change(leads(seeds)).low > 0 for _ in range(60)]) for seeds in (needed, needed // 2)]
    assert found[0] >= 0.65 and found[1] <= 0.55
    assert seeds_to_settle(leads(5)[:, :5] * [9, -9, 9, -9, 0], 1) is None
