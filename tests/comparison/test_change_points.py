"""A rise stays open while it lasts, and closes when it is undone, whatever the series' scatter."""

import numpy as np
import pytest

from backspan.comparison.change_points import lasting_rises


def open_among_50(last_level, scatter):
    levels = np.repeat([100, 140, last_level], [15, 8, 6])
    each = (levels * np.random.default_rng(seed).lognormal(0, scatter, len(levels)) for seed in range(50))
    return sum(any(abs(rise.index - 15) < 2 for rise in lasting_rises(list(values))) for values in each)


@pytest.mark.parametrize("scatter", [0.01, 0.03, 0.05])
def test_a_revert_closes_a_rise_and_a_partial_one_does_not(scatter):
    assert open_among_50(100, scatter) <= 1
    assert open_among_50(120, scatter) == 50
