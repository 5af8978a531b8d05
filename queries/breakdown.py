"""Where the GPU-hours went: parts that add up to the fleet's capacity, and what would win some back."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gpuledger.models.rules.catalog import CAUSES
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import counted
from gpuledger.queries.gpu_time import LONG_DRAIN_SECONDS, LONG_OUTAGE_SECONDS, gpu_time
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.lost_work import assumption_note
from gpuledger.queries.scope import Row, Scope, by_group

PARTS = {
    "useful": "Useful work",
    "lost": "Work lost",
    "stranded": "Stranded by drains",
    "faulty": "Free on faulty hosts",
    "down": "Down",
    "excluded": "Excluded by gpuledger",
    "planned": "Planned maintenance",
    "idle": "Idle",
    "unknown": "Unknown",
}
# What must be on record for a part to be known.
_NEEDS = {
    **dict.fromkeys(("useful", "lost"), "with_jobs_known"),
    **dict.fromkeys(("stranded", "faulty", "idle"), "with_both_known"),
    **dict.fromkeys(("down", "excluded", "planned"), "with_state_known"),
    "unknown": "capacity",
}


@dataclass(frozen=True)
class Part:
    part: str
    cause: str | None
    # None where no source tells of it. Its time is then in `unknown`.
    gpu_hours: float | None
    share: float | None

    @property
    def label(self) -> str:
        if self.cause:
            return f"{PARTS[self.part]}: {'cause unknown' if self.cause == 'unknown' else self.cause}"
        return PARTS[self.part]


@dataclass(frozen=True)
class FamilyCost:
    # None for what no fault of a host explains.
    family: str | None
    work_lost_gpu_hours: float | None
    out_of_use_gpu_hours: float | None
    gpu_hours: float


@dataclass(frozen=True)
class Change:
    """The most that it would have won back. Two changes may win the same hours."""

    name: str
    action: str
    gpu_hours: float


@dataclass(frozen=True)
class Breakdown:
    # A host with no GPU count adds only what its jobs used. None if no host has a count.
    capacity_gpu_hours: float | None
    hosts_without_gpu_count: int
    parts: list[Part]
    # What the platform is known to have cost, and that with the work lost for an unknown cause.
    wasted_gpu_hours: float | None
    worst_case_wasted_gpu_hours: float | None
    # The first of those by cause, with `stranded` and `excluded` as causes of their own.
    lost_by_cause: dict[str, float]
    # Of the part `lost`, what rests on the site's checkpoint interval.
    assumed_gpu_hours: float
    # Of the part `unknown`, the time in service whose use no job record tells.
    unknown_use_gpu_hours: float
    # What jobs claim beyond their hosts' GPUs, and the parts leave out.
    overbooked_gpu_hours: float
    families: list[FamilyCost]
    changes: list[Change]

    def total(self, part: str) -> float | None:
        known = [each.gpu_hours for each in self.parts if each.part == part and each.gpu_hours is not None]
        return sum(known) if known else None


def breakdown(ledger: Ledger, scope: Scope) -> Breakdown:
    """Each GPU-hour of the period in exactly one part. Work counts when it ran, not when its job ended."""
    rows = sorted(gpu_time(ledger, scope), key=repr)

    def hours(part: str, cause: str | None = None) -> float:
        return _sum(rows, lambda row: row["part"] == part and cause in (None, row["cause"]))

    capacity = hours("capacity") + hours("on_uncounted_hosts") if hours("capacity") else None
    parts = []
    for part in PARTS:
        is_known = hours(_NEEDS[part])
        causes: list[str | None] = [
            cause for cause in CAUSES if part in ("lost", "down") and hours(part, cause)
        ]
        for cause in sorted(causes, key=lambda cause: -hours(part, cause)) or [None]:
            amount = hours(part, cause) if is_known else None
            parts.append(Part(part, cause, amount, amount and amount / capacity if capacity else None))
    ours = [row for row in rows if _is_the_platforms(row)]
    least, unexplained = _sum(ours), hours("lost", "unknown")
    is_measured = bool(hours("with_state_known") or least or unexplained or hours("useful") or hours("lost"))
    return Breakdown(
        capacity_gpu_hours=capacity,
        hosts_without_gpu_count=sum(row["hosts"] or 0 for row in rows),
        parts=parts,
        wasted_gpu_hours=least if is_measured else None,
        worst_case_wasted_gpu_hours=least + unexplained if is_measured else None,
        lost_by_cause={
            cause: _sum(own)
            for cause, own in by_group(row | {"group": row["cause"] or row["part"]} for row in ours).items()
        },
        assumed_gpu_hours=_sum(rows, lambda row: row["is_loss_assumed"]),
        unknown_use_gpu_hours=_sum(rows, lambda row: row["part"] == "unknown" and row["state"] != "unknown"),
        overbooked_gpu_hours=hours("overbooked"),
        families=_families(ours, bool(hours("with_jobs_known")), bool(hours("with_state_known"))),
        changes=_changes(ours, scope),
    )


def _sum(rows: list[Row], fits: Callable[[Row], bool] = bool, column: str = "gpu_hours") -> float:
    return float(sum(row[column] or 0 for row in rows if fits(row)))


def _is_the_platforms(row: Row) -> bool:
    """An outage is, even if its cause is unknown."""
    if row["part"] == "lost":
        return row["cause"] not in ("user", "unknown")
    return row["part"] in ("stranded", "faulty", "down", "excluded") and row["cause"] != "user"


def _families(ours: list[Row], has_jobs: bool, has_states: bool) -> list[FamilyCost]:
    """Costliest first."""
    groups: dict[str | None, list[Row]] = defaultdict(list)
    for row in ours:
        groups["excluded" if row["part"] == "excluded" else row["family"]].append(row)
    costs = [
        FamilyCost(
            family,
            _sum(own, lambda row: row["part"] == "lost") if has_jobs else None,
            _sum(own, lambda row: row["part"] != "lost") if has_states else None,
            _sum(own),
        )
        for family, own in groups.items()
    ]
    return sorted((each for each in costs if each.gpu_hours), key=lambda each: -each.gpu_hours)


def _changes(ours: list[Row], scope: Scope) -> list[Change]:
    """The three that would have won back most."""

    def of(part: str, column: str) -> float:
        return _sum(ours, lambda row: row["part"] == part, column)

    changes = [
        Change(
            "repeats",
            "Repair a host for good at its first failure",
            _sum(ours, lambda row: row["is_repeat"]),
        ),
        Change(
            "outages",
            f"Have a host that is down back within {format_duration(LONG_OUTAGE_SECONDS)}",
            of("down", "late_gpu_hours"),
        ),
        Change(
            "drains",
            f"Have jobs save and leave a draining host within {format_duration(LONG_DRAIN_SECONDS)}",
            of("stranded", "late_gpu_hours"),
        ),
        Change(
            "faulty",
            "Take faulty hosts out and repair them at once",
            _sum(ours, lambda row: row["part"] == "faulty" or row["is_unrepaired"]),
        ),
        Change(
            "excluded", "Repair and return the hosts that gpuledger excluded", of("excluded", "gpu_hours")
        ),
        Change(
            "checkpoints",
            f"Have every job save at least every {format_duration(scope.checkpoint_seconds)}",
            of("lost", "late_gpu_hours"),
        ),
        Change(
            "restarts",
            f"Halve the {format_duration(scope.restart_seconds)} that a restart takes",
            of("lost", "restart_gpu_hours") / 2,
        ),
    ]
    return sorted((each for each in changes if each.gpu_hours), key=lambda each: -each.gpu_hours)[:3]


def part_rows(result: Breakdown, before: Breakdown | None) -> list[Row]:
    """Each part beside that of the period before. A cause that either period has gets a row."""

    def find(period: Breakdown | None, like: Part) -> tuple[float | None, float | None]:
        if period is None or period.total(like.part) is None:
            return None, None
        alike = (each for each in period.parts if (each.part, each.cause) == (like.part, like.cause))
        return next(
            ((each.gpu_hours, each.share) for each in alike),
            (0.0, 0.0 if period.capacity_gpu_hours else None),
        )

    both = {each.label: each for each in (*result.parts, *(before.parts if before else ()))}
    split = {each.part for each in both.values() if each.cause}
    return [
        {"part": each.part, "cause": each.cause, "label": each.label}
        | dict(zip(("gpu_hours", "share"), find(result, each), strict=True))
        | dict(zip(("previous_gpu_hours", "previous_share"), find(before, each), strict=True))
        for part in PARTS
        for each in both.values()
        if each.part == part and (each.cause or part not in split)
    ]


def priced(rows: Iterable[Mapping[str, Any]], price: float | None) -> list[Row]:
    """The rows, each with the cost of its `gpu_hours` if there is a price."""
    return [
        {**row} | ({} if price is None else {"cost": row["gpu_hours"] and row["gpu_hours"] * price})
        for row in rows
    ]


def breakdown_notes(result: Breakdown, scope: Scope) -> list[str]:
    """What keeps the parts from telling the whole story."""
    notes = [assumption_note(scope, result.assumed_gpu_hours, result.total("lost"))]
    if unknown := result.total("unknown"):
        lacks = {
            "hosts were in service, but their jobs are unknown": result.unknown_use_gpu_hours,
            "nothing says whether hosts were in service": unknown - result.unknown_use_gpu_hours,
        }
        notes += [
            f"For {hours / unknown:.0%} of the unknown time {lack}. `gpuledger doctor` says what to load."
            for lack, hours in lacks.items()
            if hours > 0.01 * unknown
        ]
    if count := result.hosts_without_gpu_count:
        notes.append(
            f"The GPU count of {counted(count, 'host')} is unknown, so only the GPU-hours of jobs there are "
            "counted. Load the counts with `gpuledger ingest hosts FILE`."
        )
    if result.overbooked_gpu_hours > 0.001 * (result.capacity_gpu_hours or 0):
        notes.append(
            f"Jobs claim {result.overbooked_gpu_hours:,.1f} GPU-hours more than their hosts have, which are "
            "left out. GPUs may be shared, jobs spread unevenly, or a host's GPU count wrong."
        )
    return list(filter(None, notes))
