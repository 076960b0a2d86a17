"""Student's t distribution, for the intervals of costs and of verdicts."""

import math
from functools import lru_cache

_PRECISION = 1e-11


@lru_cache(maxsize=256)
def t_quantile(probability: float, degrees: int) -> float:
    """The value that Student's t stays below with this probability."""
    if not 0 < probability < 1 or degrees < 1:
        raise ValueError(f"Student's t has no quantile {probability} with {degrees} degrees of freedom.")
    if probability < 0.5:
        return -t_quantile(1 - probability, degrees)
    if degrees == 1:
        return math.tan(math.pi * (probability - 0.5))
    # Above zero the distribution function is concave, so Newton's steps climb to the answer and never pass it.
    t = 0.0
    while True:
        step = (probability - 0.5) / _density(t, degrees) - _area_over_density(t, degrees)
        t += step
        if step <= _PRECISION * t:
            return t


def _density(t: float, degrees: int) -> float:
    scale = math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2) - math.log(degrees * math.pi) / 2
    return math.exp(scale - (degrees + 1) / 2 * math.log1p(t * t / degrees))


def _area_over_density(t: float, degrees: int) -> float:
    """The probability between 0 and t, divided by the density at t. This is the incomplete beta function's series."""
    ratio = t * t / (degrees + t * t)
    total, term, number = 0.0, t, 0
    while total + term > total:
        total += term
        term *= ratio * (degrees + 1 + 2 * number) / (3 + 2 * number)
        number += 1
    return total
