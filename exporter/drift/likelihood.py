"""Log likelihood ratios of observed rates against the likeliest rates that lie exactly on a limit."""

import numpy as np

from exporter.tallies import Floats

_EDGE = 1e-12


def rate_llr(rate: Floats, size: Floats, limit: Floats) -> Floats:
    """One rate against a given one: the size times their Kullback-Leibler divergence."""
    limit = np.clip(limit, _EDGE, 1 - _EDGE)
    hits = rate * np.log(np.maximum(rate, _EDGE) / limit)
    misses = (1 - rate) * np.log(np.maximum(1 - rate, _EDGE) / (1 - limit))
    return size * (hits + misses)


def ratio_llr(rate: Floats, size: Floats, other: Floats, other_size: Floats, ratio: float) -> Floats:
    """Against rate = ratio × other. The restricted estimate solves Miettinen and Nurminen's quadratic."""
    hits = rate * size + other * other_size
    middle = size * (ratio + rate) + other_size * (1 + ratio * other)
    fitted = 2 * hits / (middle + np.sqrt(np.maximum(middle**2 - 4 * ratio * (size + other_size) * hits, 0)))
    return rate_llr(rate, size, ratio * fitted) + rate_llr(other, other_size, fitted)


def difference_llr(rate: Floats, size: Floats, other: Floats, other_size: Floats, shift: float) -> Floats:
    """Against rate = other + shift. The restricted estimate solves Farrington and Manning's cubic."""
    share = size / (size + other_size)
    pooled = share * rate + (1 - share) * other
    b = -(1 + pooled + shift * (1 + share)) / 3
    c = pooled + shift * (1 + share * (shift + 2 * rate))
    d = -share * rate * shift * (1 + shift)
    v = b * b * b - b * c / 2 + d / 2
    u = np.copysign(np.sqrt(np.maximum(b * b - c / 3, _EDGE)), v)
    root = 2 * u * np.cos((np.pi + np.arccos(np.clip(v / (u * u * u), -1, 1))) / 3) - b
    fitted = np.clip(root, max(0, shift), min(1, 1 + shift))
    return rate_llr(rate, size, fitted) + rate_llr(other, other_size, fitted - shift)
