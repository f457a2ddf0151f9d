"""Student's t distribution, for numbers or arrays.

SciPy is imported on first use, so that the server starts sooner. The tests in this package are built on `scipy.special`
because `scipy.stats` takes over three times as long to import, and has no t-test with a floor on the variance.
"""

from typing import Any


def two_sided_p_value(freedom: Any, statistic: Any) -> Any:
    """Return the two-sided p-value of a t statistic with these degrees of freedom."""
    from scipy.special import stdtr

    return 2 * stdtr(freedom, -abs(statistic))


def critical_value(freedom: Any, level: float = 0.05) -> Any:
    """Return the half-width in standard errors of a confidence interval that misses with the probability `level`."""
    from scipy.special import stdtrit

    return stdtrit(freedom, 1 - level / 2)
