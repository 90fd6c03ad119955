"""Dimension 7: does an explanation help people predict the model? (Colin, Fel, Cadène and Serre, NeurIPS 2022)"""

import bisect

from numpy.typing import ArrayLike
from scipy import special

from conceptgauge.errors import InputError
from conceptgauge.utilities.arrays import Array, as_floats, ratio

_MOST_PARTICIPANTS = 1_000_000


def utility_k(accuracy: ArrayLike, baseline_accuracy: ArrayLike) -> Array:
    """Utility-K: a condition's accuracy after K examples over the baseline group's. NaN where the baseline's is 0.

    Both are (..., blocks), as shares or both in percent.
    """
    own, baseline = as_floats(accuracy), as_floats(baseline_accuracy)
    if not own.ndim or own.shape[-1:] != baseline.shape[-1:] or not own.shape[-1]:
        raise InputError(
            f"Expected one accuracy for each block on both sides; got shapes {own.shape} and {baseline.shape}."
        )
    if (own < 0).any() or (baseline < 0).any():
        raise InputError("An accuracy cannot be negative.")
    return ratio(own, baseline)


def utility(accuracy: ArrayLike, baseline_accuracy: ArrayLike) -> Array:
    """The mean of Utility-K over the blocks (the last axis); NaN if any block's is undefined.

    The paper says "area under the curve". This mean reproduces its published values, and a trapezoid fits worse.

    Args:
        accuracy: ... x blocks: how well people with the explanation predict the model.
        baseline_accuracy: The same for people without one.

    Examples:
        >>> float(cg.functional.utility([60, 75], [60, 50]))
        1.25
    """
    return as_floats(utility_k(accuracy, baseline_accuracy).mean(axis=-1))


def participants_needed(
    *, gain: float = 10, sd: float = 14.5, power: float = 0.8, alpha: float = 0.05, comparisons: int = 1
) -> int:
    """People in each group for a two-sided, two-sample t-test to find `gain` with probability `power`.

    `gain` and `sd`, the standard deviation between people, are in points of accuracy. `alpha` is divided among
    the `comparisons` (Bonferroni), which asks for slightly more people than Tukey's test over as many pairs.
    """
    for name, value in (("gain", gain), ("sd", sd)):
        if not 0 < value <= 100:
            raise InputError(f"{name} is in points of accuracy, above 0 and at most 100; got {value}.")
    for name, value in (("power", power), ("alpha", alpha)):
        if not 0 < value < 1:
            raise InputError(f"{name} is a probability between 0 and 1; got {value}.")
    if comparisons < 1:
        raise InputError(f"comparisons must be at least 1; got {comparisons}.")

    def enough(people: int) -> bool:
        freedom = 2 * people - 2
        critical = special.stdtrit(freedom, 1 - alpha / comparisons / 2)
        # A significant result in the wrong direction is no success. Far in the tail the chance of a miss is NaN.
        return not special.nctdtr(freedom, gain / sd * (people / 2) ** 0.5, critical) > 1 - power

    needed = bisect.bisect_left(range(_MOST_PARTICIPANTS + 1), True, lo=2, key=enough)
    if needed > _MOST_PARTICIPANTS:
        raise InputError(f"That needs over {_MOST_PARTICIPANTS:,} people a group. Are gain and sd both in points?")
    return needed
