import numpy as np
import pytest
from scipy import stats

from longrein.report import intervals


def test_the_t_interval_by_hand():
    assert intervals.mean(np.array([1.0, 2, 6])) == pytest.approx((3, 3 - 6.5724, 3 + 6.5724), abs=1e-4)
    assert np.isnan(intervals.mean(np.array([1.0]))[1:]).all()


def test_the_interquartile_mean_by_hand():
    rng = np.random.default_rng(0)
    assert intervals.interquartile_mean([np.array([0, 1, 2, 99.0]), np.array([3, 4, 5, -99.0])], rng).value == 2.5
    assert intervals.interquartile_mean([np.zeros(30), np.ones(2)], rng).value == pytest.approx(0.5)  # envs weigh alike
    scores = rng.random((3, 4))
    assert intervals.interquartile_mean(list(scores), rng).value == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_the_t_interval_covers_the_mean(seeds):
    estimate = intervals.mean(np.random.default_rng(0).normal(7, 3, (seeds, 20_000)))
    assert ((estimate.low < 7) & (estimate.high > 7)).mean() == pytest.approx(0.95, abs=0.006)


@pytest.mark.parametrize(("envs", "seeds"), [(2, 5), (4, 3), (5, 5)])
def test_the_bootstrap_covers_the_interquartile_mean(envs, seeds, monkeypatch):
    monkeypatch.setattr(intervals, "_RESAMPLES", 1000)
    rng = np.random.default_rng(0)

    def scores(count):
        return [rng.beta(2 + env, 3, count) for env in range(envs)]

    truth = stats.trim_mean(np.concatenate(scores(100_000)), 0.25)
    estimates = [intervals.interquartile_mean(scores(seeds), rng) for _ in range(500)]
    assert 0.92 <= np.mean([low < truth < high for _, low, high in estimates]) <= 0.985
