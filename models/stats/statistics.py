"""Intervals for shares and rates. All are two-sided at 95%."""

from math import sqrt

Z_95 = 1.959963984540054
TOO_FEW = "too few to tell"


def share(part: float, whole: float) -> float | None:
    """The part over the whole, or None: a share of nothing is unknown, not zero."""
    return part / whole if whole else None


def share_interval(part: float, whole: float) -> tuple[float, float] | tuple[None, None]:
    """Wilson's interval, which stays honest near 0 and 1."""
    if not whole:
        return None, None
    centre = (part + Z_95**2 / 2) / (whole + Z_95**2)
    margin = Z_95 * sqrt(part * (whole - part) / whole + Z_95**2 / 4) / (whole + Z_95**2)
    return (0.0 if part == 0 else centre - margin), (1.0 if part == whole else centre + margin)


def count_interval(count: int) -> tuple[float, float]:
    """Garwood's exact interval for the mean of a Poisson count."""
    from scipy.special import gammaincinv

    return float(gammaincinv(count, 0.025)) if count else 0.0, float(gammaincinv(count + 1, 0.975))
