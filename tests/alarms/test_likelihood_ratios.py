import numpy as np
import pytest
from scipy import optimize, special, stats

from exporter.alarms.history import lengths_up_to
from exporter.alarms.likelihood_ratios import difference_llr, ratio_llr
from exporter.alarms.scan import threshold
from exporter.alarms.trends import TREND_TAIL
from exporter.metrics.intervals import student_quantile


def rates(k, n, other_k, other_n):
    return np.array([k / n, n, other_k / other_n, other_n])


@pytest.mark.parametrize(
    ("counts", "expected"),
    [((249, 817, 542, 1183), 4.70966), ((20, 100, 400, 1000), 3.38165), ((40, 100, 400, 1000), 1.31947)],
)
def test_known_likelihood_ratios_against_four_fifths(counts, expected):
    assert ratio_llr(*rates(*counts), 0.8) == pytest.approx(expected, abs=1e-5)


def test_a_known_likelihood_ratio_against_a_gap():
    assert difference_llr(*rates(50, 100, 800, 1000), -0.1) == pytest.approx(8.03872, abs=1e-5)


def searched(rate, size, other, other_size, ratio, shift):
    def divergence(seen, true):
        return special.rel_entr(seen, true) + special.rel_entr(1 - seen, 1 - true)

    def loss(p):
        return size * divergence(rate, ratio * p + shift) + other_size * divergence(other, p)

    bounds = max(0, -shift), min(1, (1 - shift) / ratio)
    return optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-12}).fun


def test_the_closed_forms_agree_with_a_search_also_at_rates_of_0_and_1():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = rng.integers(1, 10 ** rng.integers(1, 6, 2))
        hits = rng.binomial(sizes, rng.choice([0, 0.01, 0.3, 0.5, 0.9, 1], 2))
        sides = rates(hits[0], sizes[0], hits[1], sizes[1])
        ratio, shift = rng.choice([0.5, 0.8, 1, 1.25, 3]), rng.choice([-0.5, -0.1, 0, 0.02, 0.1])
        assert ratio_llr(*sides, ratio) == pytest.approx(searched(*sides, ratio, 0), rel=1e-4, abs=5e-3)
        assert difference_llr(*sides, shift) == pytest.approx(searched(*sides, 1, shift), rel=1e-4, abs=5e-3)


@pytest.mark.parametrize(("groups", "expected"), [(2, 11.70), (10, 14.91)])
def test_the_threshold_for_30_days_of_hours(groups, expected):
    assert threshold(720, len(lengths_up_to(720)), groups**2 // 4) == pytest.approx(expected, abs=0.005)


def test_lookbacks_double_up_to_the_window():
    assert lengths_up_to(1) == [1]
    assert lengths_up_to(30) == [1, 3, 6, 12, 24, 30]
    assert lengths_up_to(8760)[-7:] == [168, 336, 672, 1344, 2688, 5376, 8760]


@pytest.mark.parametrize("freedom", [2, 4, 18])
@pytest.mark.parametrize("tail", [0.025, TREND_TAIL / 2, 1e-7])
def test_students_quantile_is_scipys(tail, freedom):
    assert student_quantile(tail, freedom) == pytest.approx(stats.t.isf(tail, freedom), rel=1e-6)
