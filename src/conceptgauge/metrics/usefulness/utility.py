"""Dimension 7: does an explanation help people predict the model? (Colin, Fel, Cadène and Serre, NeurIPS 2022)"""

from numpy.typing import ArrayLike
from scipy import special

from conceptgauge.errors import InputError
from conceptgauge.utilities.arrays import Array, as_floats, ratio

MOST_CONDITIONS = 40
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
    """People in each group for Tukey's test, which gives the verdict, to find `gain` with probability `power`.

    `gain` and `sd`, the standard deviation between people, are in points of accuracy. `comparisons` is the number
    of conditions besides the baseline. With one, this is the two-sided t-test.
    """
    from scipy.stats import studentized_range  # slow to import

    for name, value in (("gain", gain), ("sd", sd)):
        if not 0 < value <= 100:
            raise InputError(f"{name} is in points of accuracy, above 0 and at most 100; got {value}.")
    for name, value in (("power", power), ("alpha", alpha)):
        if not 0 < value < 1:
            raise InputError(f"{name} is a probability between 0 and 1; got {value}.")
    if not 1 <= comparisons < MOST_CONDITIONS:
        raise InputError(f"comparisons must be from 1 to {MOST_CONDITIONS - 1}; got {comparisons}.")

    def critical(freedom: float) -> float:
        return float(studentized_range.ppf(1 - alpha, comparisons + 1, freedom)) / 2**0.5

    def miss(people: int) -> float:
        freedom = (comparisons + 1) * (people - 1)
        return float(special.nctdtr(freedom, gain / sd * (people / 2) ** 0.5, critical(freedom)))

    # A known `sd` would need slightly fewer people, so the search starts there.
    fewest = 2 * (max(critical(float("inf")) + special.ndtri(power), 0) * sd / gain) ** 2
    if fewest > _MOST_PARTICIPANTS:
        raise InputError(f"That needs over {_MOST_PARTICIPANTS:,} people a group. Are gain and sd both in points?")
    people = max(int(fewest), 2)
    while miss(people) > 1 - power:  # far in the tail it is NaN, which also ends the search
        people += 1
    return people
