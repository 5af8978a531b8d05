"""Ticket or drain: each open warning's record against the time that a drain takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from gpuledger.models.settings.advice import AdviceSettings
from gpuledger.models.stats.survival import percentile, survival_curve
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import format_share, format_time
from gpuledger.queries.advice.present import HOSTS, RUNNING, is_ongoing
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.failure_rates import FEWEST_FAILURES
from gpuledger.queries.reliability.warning_time import HORIZON, WarningTime, track_records
from gpuledger.queries.scope import EVERYTHING, Row, Scope

Action = Literal["drain now", "ticket", "already draining"]
ACTIONS: tuple[Action, ...] = ("drain now", "ticket", "already draining")
DRAIN_PERCENTILE = 0.9
Stage = Literal["ticket", "page", "drain"]

_FLAGS = f"""
-- One row per host and family with a warning or a fault that nothing has answered yet.
with answers as (
    select cluster, host, max(answered_at) as answered_at
    from (
        select cluster, host, started_at as answered_at from failures
        union all select cluster, host, ended_at from outages where family != 'excluded'
        union all select cluster, host, repaired_at from repairs
    )
    where answered_at <= $until
    group by all
),

signs as (
    select cluster, host, family, occurred_at, meaning, false as is_fault, false as is_slow
    from warnings
    left join answers using (cluster, host)
    where occurred_at <= $until and occurred_at > plus_seconds($until, -$horizon)
        and coalesce(occurred_at > answered_at, true)
        -- A boot answers a failed check. If that has not passed since, the host is flagged as unfit.
        and not (family = 'check' and exists (
            from reboots where (reboots.cluster, reboots.host) = (warnings.cluster, warnings.host)
                and booted_at between occurred_at and $until
        ))
    union all
    select cluster, host, family, started_at, reason, true, rule = 'slow_gpu' from unfit_spans
    where {is_ongoing("started_at", "ended_at")}
),

flags as (
    select cluster, host, family, is_fault, min(occurred_at) as flagged_at, max(occurred_at) as last_seen_at,
        first(meaning order by occurred_at, meaning) as meaning, bool_and(is_slow) as is_slow
    from signs
    group by all
)

select flags.*, pool, is_draining,
    is_out,
    -- Were our own drain to make it idle, that would put off the deadline that we drained it for.
    are_jobs_known and not (is_out or is_draining) and not exists (
        from {RUNNING} as job where (job.cluster, job.host) = (flags.cluster, flags.host)
    ) as is_idle
from flags
join {HOSTS} using (cluster, host)
where not is_taken_out
"""


@dataclass(frozen=True)
class Flag:
    cluster: str
    host: str
    pool: str | None
    family: str
    meaning: str
    # It makes the host unfit, and is no mere warning.
    is_fault: bool
    flagged_at: datetime
    last_seen_at: datetime
    # Of this family's warnings, or where they are too few, of all.
    precision: float | None = None
    lead_seconds: float | None = None
    drain_seconds: float | None = None
    action: Action = "ticket"
    # The last moment at which a drain would still finish in time, or `flagged_at` if none would.
    drain_by: datetime | None = None
    why: str = ""
    # How far it has escalated, when it pages, and when it is listed for `apply` if nobody has acted.
    stage: Stage = "ticket"
    page_at: datetime | None = None
    drain_at: datetime | None = None
    # The fault is only that a GPU is slow.
    is_slow: bool = False


def open_flags(ledger: Ledger, scope: Scope, settings: AdviceSettings, now: datetime) -> list[Flag]:
    """The warnings and faults that nothing has answered yet, most urgent first."""
    flags = [
        replace(flag, action="already draining", stage="drain", drain_by=None, page_at=None, drain_at=None)
        if row["is_draining"]
        else flag
        for row, flag in _judged_flags(ledger, _with_records(ledger, scope, now, "not is_out"), settings, now)
    ]
    return sorted(
        flags,
        key=lambda flag: (
            (ACTIONS.index(flag.action), not flag.is_fault, flag.drain_by is None, flag.drain_by or now),
            (-(flag.precision or 0), flag.cluster, flag.host, flag.family),
        ),
    )


def overdue_warnings(ledger: Ledger, scope: Scope, settings: AdviceSettings, now: datetime) -> list[Flag]:
    """The warnings that nobody has answered in time, whether or not our drain has begun."""
    least = min(settings.drain_above, settings.protect_above if settings.protected_run else 1)
    signs = _with_records(ledger, scope, now, "not is_fault and family != 'check'")
    likely = [(row, record) for row, record in signs if record and (record.precision or 0) >= least]
    return [flag for _, flag in _judged_flags(ledger, likely, settings, now) if flag.stage == "drain"]


def _with_records(
    ledger: Ledger, scope: Scope, now: datetime, condition: str
) -> list[tuple[Row, WarningTime | None]]:
    """Each open flag, with the record of its family or else of all.

    A silent exporter is often no fault of its GPUs, so it borrows no record.
    """
    scope = replace(scope, since=None, until=now)
    rows = scope.rows(ledger, f"from ({_FLAGS}) where {condition}", horizon=HORIZON.total_seconds())
    # A pool's flags are judged by the whole cluster's record, so that no view disagrees with another.
    records = track_records(ledger, Scope(scope.cluster, until=now)) if rows else {}
    known = {key: each for key, each in records.items() if each.alerts >= FEWEST_FAILURES}
    return [
        (row, known.get((row["cluster"], row["family"]), None if row["family"] == "exporter" else overall))
        for row in rows
        for overall in [known.get((row["cluster"], EVERYTHING))]
    ]


def _judged_flags(
    ledger: Ledger, signs: Sequence[tuple[Row, WarningTime | None]], settings: AdviceSettings, now: datetime
) -> list[tuple[Row, Flag]]:
    clusters = {row["cluster"] for row, _ in signs}
    seconds = {cluster: _drain_seconds(ledger, Scope(cluster, until=now)) for cluster in clusters}
    return [(row, _judged(row, record, seconds[row["cluster"]], settings, now)) for row, record in signs]


def _drain_seconds(ledger: Ledger, scope: Scope) -> float | None:
    """How long a slow drain takes.

    As known at the end of the scope. Where too many drains are unfinished, the longest so far.
    """
    rows = scope.rows(
        ledger,
        """
        select seconds_between(requested_at, least(waited_until, $until)) as seconds,
            coalesce(drained_at <= $until, false) as is_done
        from drain_phases
        where cluster = $cluster and is_measurable and not is_idle and requested_at < $until
        """,
    )
    curve = survival_curve((row["seconds"], row["is_done"]) for row in rows)
    return percentile(curve, DRAIN_PERCENTILE).seconds or max((row["seconds"] for row in rows), default=None)


def _judged(
    row: Row, record: WarningTime | None, drain_seconds: float | None, settings: AdviceSettings, now: datetime
) -> Flag:
    own = {name: row[name] for name in row.keys() & Flag.__dataclass_fields__.keys()}
    flag = Flag(**own, drain_seconds=0 if row["is_idle"] else drain_seconds)
    if flag.is_fault:
        why = "It is unfit, with no repair seen since."
        flag = replace(flag, drain_by=flag.flagged_at, why=why)
    elif record is None:
        flag = replace(flag, why="Too few warnings are on record to tell whether they come true.")
    else:
        flag = replace(flag, precision=record.precision, lead_seconds=record.median_alert_lead_seconds)
        whose = f"{flag.family} warnings" if record.group == flag.family else "warnings of any family"
        evidence = (
            f"{record.confirmed:,} of {record.alerts:,} {whose} ({format_share(record.precision)}) came true"
        )
        flag = _with_deadline(flag, evidence, settings)
    return _escalated(flag, settings, now)


def _escalated(flag: Flag, settings: AdviceSettings, now: datetime) -> Flag:
    """The flag with its stage. One without a deadline stays a ticket."""
    if flag.drain_by is None:
        return flag
    drain_at = max(flag.drain_by - settings.apply_every, flag.flagged_at)
    page_at = max(min(flag.drain_by - settings.page_before, drain_at), flag.flagged_at)
    # A failed check drains its host only for as long as that is unfit.
    may_drain = flag.is_fault or flag.family != "check"
    stage: Stage = "drain" if may_drain and now >= drain_at else "page" if now >= page_at else "ticket"
    action: Action = "ticket" if stage == "ticket" else "drain now"
    return replace(
        flag, action=action, stage=stage, page_at=page_at, drain_at=drain_at if may_drain else None
    )


def _with_deadline(flag: Flag, evidence: str, settings: AdviceSettings) -> Flag:
    """The flag with its deadline.

    The host must be empty by its likely failure, and by the start of a run that it could spoil.
    """
    deadlines = []
    if flag.lead_seconds is not None and (flag.precision or 0) >= settings.drain_above:
        usual = f"Failure usually follows in {format_duration(flag.lead_seconds)}"
        deadlines.append((flag.flagged_at + timedelta(seconds=flag.lead_seconds), usual))
    for run in settings.protected_run if (flag.precision or 0) >= settings.protect_above else ():
        # A run that has begun still counts, or the host would be released just in time for it.
        start = run.next_start(flag.flagged_at)
        if start and start <= flag.last_seen_at + HORIZON and run.covers(flag.cluster, flag.pool):
            deadlines.append((start, f"It must be out for {run.name}, from {format_time(start)}"))
    if not deadlines:
        return replace(flag, why=f"{evidence}: too few to be worth a drain.")
    empty_by, need = min(deadlines)
    if flag.drain_seconds is None:
        why = f"{evidence}. {need}, and how long a drain takes is not measured."
        return replace(flag, drain_by=flag.flagged_at, why=why)
    in_time = (empty_by - timedelta(seconds=flag.drain_seconds)).replace(microsecond=0)
    wait = (
        f"a drain takes up to {format_duration(flag.drain_seconds)}" if flag.drain_seconds else "it is idle"
    )
    return replace(flag, drain_by=max(in_time, flag.flagged_at), why=f"{evidence}. {need}, and {wait}.")
