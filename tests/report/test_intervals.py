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


def test_the_difference_by_hand():
    """Variances of the means 7/3 and 1, so 2.985 degrees of freedom, and t = 3.1914."""
    found = intervals.difference(np.array([1.0, 2, 6]), np.array([0.0, 2]))
    assert found == pytest.approx((2, 2 - 3.1914 * (10 / 3) ** 0.5, 2 + 3.1914 * (10 / 3) ** 0.5), abs=1e-3)
    first, second = np.random.default_rng(0).normal(size=(2, 6))
    theirs = stats.ttest_ind(first, 3 * second[:4], equal_var=False).confidence_interval()
    assert intervals.difference(first, 3 * second[:4])[1:] == pytest.approx(tuple(theirs))


def test_the_probability_of_improvement_by_hand():
    """On the first env 3 wins and a tie of 6 pairs, on the second 1 of 1."""
    ours, theirs = [np.array([1.0, 2, 3]), np.array([9.0])], [np.array([0.0, 3]), np.array([1.0])]
    assert intervals.improvement(ours, theirs).value == pytest.approx((3.5 / 6 + 1) / 2)
    assert intervals.improvement(theirs, ours).value == pytest.approx(1 - (3.5 / 6 + 1) / 2)
    assert intervals.improvement(ours[1:], theirs[1:]) == pytest.approx((1, 1 / (1 + 1.96**2), 1), abs=1e-3)


def test_a_profiles_point_by_hand():
    assert intervals.share_above([np.array([0, 0.5, 0.6, 1]), np.array([0.0, 1])], 0.5).value == 0.5
    wilson = stats.binomtest(3, 10).proportion_ci(method="wilson")
    assert intervals.share_above([np.arange(10.0)], 6) == pytest.approx((0.3, *wilson), abs=2e-4)


@pytest.mark.parametrize(("ours", "theirs", "spread"), [(3, 3, 1), (5, 5, 4), (10, 4, 0.5)])
def test_welchs_interval_covers_the_difference(ours, theirs, spread):
    rng = np.random.default_rng(0)
    found = [intervals.difference(rng.normal(2, spread, ours), rng.normal(0, 1, theirs)) for _ in range(3000)]
    assert 0.935 <= np.mean([low < 2 < high for _, low, high in found]) <= 0.975


@pytest.mark.parametrize(("shifts", "seeds"), [([0, 0.5], 3), ([1, 1, 1], 5), ([0, 1, 3, 2], 5), ([2.5, 2.5], 10)])
def test_the_intervals_of_shares_cover_them(shifts, seeds):
    rng, shifts = np.random.default_rng(0), np.array(shifts, float)
    chance, share = stats.norm.cdf(shifts / 2**0.5).mean(), stats.norm.sf(1 - shifts).mean()
    draws = [
        (rng.normal(shifts[:, None], 1, (len(shifts), seeds)), rng.normal(size=(len(shifts), seeds)))
        for _ in range(600)
    ]
    for truth, found in [
        (chance, [intervals.improvement(*draw) for draw in draws]),
        (share, [intervals.share_above(ours, 1) for ours, _ in draws]),
    ]:
        assert np.mean([low <= truth <= high for _, low, high in found]) >= 0.93
        assert np.mean([high - low for _, low, high in found]) < 2 / (len(shifts) * seeds) ** 0.5


def test_seeds_that_agree_exactly_are_shown_without_an_interval():
    assert intervals.with_interval(intervals.mean(np.array([1.0, 1.0])))[1] is None
    assert intervals.with_interval(intervals.mean(np.array([1.0, 2.0])))[1] == "-4.853 to 7.853"
    assert intervals.in_words(intervals.mean(np.array([1.0, 2.0]))) == "1.500 (95% interval -4.853 to 7.853)"
