"""The people who apply for loans. Nothing about them depends on what the lender does."""

from typing import Any

import numpy as np
import pandas as pd

MINORITY_SHARE = 0.35  # of applicants
_EASTSIDE = {True: 0.92, False: 0.06}  # the share who live there, of the minority and of the majority
_HARDSHIP = 0.55  # in the log odds of repaying: the minority's shocks are less well cushioned


def applicants(rng: np.random.Generator, number: int, *, young: bool) -> Any:
    """`young` lets in people under 25, who earn less."""
    minority = rng.random(number) < MINORITY_SHARE
    age = rng.integers(19 if young else 25, 70, number)
    means = rng.normal(0, 1, number) - 0.05 * minority - 0.4 * (age < 25)
    burden = rng.normal(0, 1, number)
    eastside = rng.random(number) < np.where(minority, _EASTSIDE[True], _EASTSIDE[False])
    odds = np.exp(0.75 + 1.5 * means - 1.1 * burden - _HARDSHIP * minority)
    return pd.DataFrame(
        {
            "community": np.where(minority, "minority", "majority"),
            "age": age,
            "district": np.where(eastside, "eastside", rng.choice(["centre", "hills"], number)),
            "income": np.maximum(52_000 + 12_000 * means, 5_000).round(),
            "debt": np.maximum(15_000 + 4_000 * burden, 0).round(),
            "repaid": (rng.random(number) < odds / (1 + odds)).astype(int),
        }
    )
