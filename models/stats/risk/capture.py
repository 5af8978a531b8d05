"""Scoring a ranking against what then happened."""

from dataclasses import dataclass

import numpy as np

from gpuledger.models.stats.risk.history import Flags, Floats, History
from gpuledger.models.stats.statistics import share, share_interval

TOP_SHARE = 0.05
CALIBRATION_EDGES = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)


@dataclass(frozen=True)
class CalibrationBand:
    from_chance: float
    to_chance: float
    host_weeks: int
    predicted_chance: float
    observed_share: float | None
    observed_share_low: float | None
    observed_share_high: float | None


def caught(scores: Floats, failed: Flags) -> float:
    """How many of the failures are in the top 5%. Hosts tied at its edge share the places left."""
    places = TOP_SHARE * len(scores)
    if not places:
        return 0.0
    edge = np.sort(scores)[-int(np.ceil(places))]
    above, tied = scores > edge, scores == edge
    return float((failed & above).sum() + (failed & tied).sum() * (places - above.sum()) / tied.sum())


def capture_interval(
    caught_by_week: Floats, failed_by_week: Floats
) -> tuple[float, float] | tuple[None, None]:
    """Wilson's interval, widened when whole weeks go well or badly together."""
    hits, failures = float(caught_by_week.sum()), float(failed_by_week.sum())
    if not failures:
        return None, None
    independent = hits * (1 - hits / failures)
    by_week = float(((caught_by_week - hits / failures * failed_by_week) ** 2).sum())
    widening = max(1.0, by_week / independent) if independent else 1.0
    return share_interval(hits / widening, failures / widening)


def baselines(history: History, moment: float) -> dict[str, Floats]:
    known = slice(int(np.searchsorted(history.failures.start, moment)))
    hosts, times = history.failures.host[known], history.failures.start[known]
    latest = np.full(history.hosts, -np.inf)
    np.maximum.at(latest, hosts, times)
    return {
        "chance": np.zeros(history.hosts),
        "all-time count": np.bincount(hosts, minlength=history.hosts).astype(float),
        "most recent failure": latest,
        "30-day decayed count": np.bincount(hosts, 0.5 ** ((moment - times) / 30), history.hosts).astype(
            float
        ),
    }


def calibration(chances: Floats, failed: Flags) -> list[CalibrationBand]:
    bands = []
    band_of = np.digitize(chances, CALIBRATION_EDGES[1:-1])
    for band in np.unique(band_of):
        members = band_of == band
        size, hits = int(members.sum()), int(failed[members].sum())
        low, high = share_interval(hits, size)
        edges = CALIBRATION_EDGES[band], CALIBRATION_EDGES[band + 1]
        bands.append(
            CalibrationBand(
                edges[0], edges[1], size, float(chances[members].mean()), share(hits, size), low, high
            )
        )
    return bands
