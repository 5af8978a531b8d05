"""What a failure rate means for one large job. The formulas are those of arXiv 2410.21680."""

from dataclasses import dataclass
from math import expm1, sqrt

from gpuledger.models.text.durations import DAY

SPARES_ENOUGH_SHARE = 0.99


@dataclass(frozen=True)
class TrainingJob:
    hosts: int
    run_seconds: float
    checkpoint_write_seconds: float
    restart_seconds: float
    # None takes the best interval.
    checkpoint_every_seconds: float | None = None


@dataclass(frozen=True)
class Outlook:
    failures_per_1000_host_days: float
    mttf_seconds: float | None
    interruption_chance: float
    expected_interruptions: float
    best_checkpoint_seconds: float | None
    effective_training_ratio: float
    spare_hosts: int | None


def outlook(job: TrainingJob, failures_per_1000_host_days: float, repair_seconds: float | None) -> Outlook:
    """How often a job is interrupted, and what that costs.

    Hosts fail independently at a steady rate, and any one failure stops the job.
    """
    from scipy.stats import poisson

    per_second = job.hosts * failures_per_1000_host_days / 1000 / DAY
    # Writing costs w/t of the time and rework costs rate * t/2; the sum is least at t = sqrt(2w / rate).
    best = sqrt(2 * job.checkpoint_write_seconds / per_second) if per_second else None
    interval = job.checkpoint_every_seconds or best or 0.0
    writing = job.checkpoint_write_seconds / interval if interval else 0.0
    ratio = (1 - per_second * (job.restart_seconds + interval / 2)) / (1 + writing)
    # The number of hosts under repair at once is Poisson with mean rate * repair time, whatever its spread.
    spares = (
        None if repair_seconds is None else int(poisson.ppf(SPARES_ENOUGH_SHARE, per_second * repair_seconds))
    )
    return Outlook(
        failures_per_1000_host_days=failures_per_1000_host_days,
        mttf_seconds=1 / per_second if per_second else None,
        interruption_chance=-expm1(-per_second * job.run_seconds),
        expected_interruptions=per_second * job.run_seconds,
        best_checkpoint_seconds=best,
        effective_training_ratio=max(0.0, ratio),
        spare_hosts=spares,
    )
