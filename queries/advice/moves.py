"""Whether to checkpoint a running job and start it elsewhere. Costs are the job's own lost time."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import expm1
from typing import Literal

from gpuledger.models.settings.advice import AdviceSettings
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import format_share, format_time
from gpuledger.queries.advice.flags import Flag, open_flags
from gpuledger.queries.advice.present import HOSTS, RUNNING, is_ongoing
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.failure_rates import FEWEST_FAILURES
from gpuledger.queries.reliability.warning_time import HORIZON
from gpuledger.queries.scope import Row, Scope

Trigger = Literal["failure trend", "throttling", "maintenance", "preemption"]
# Warnings are kept once an hour, so an older one means that the throttling has stopped.
STILL_THROTTLED = timedelta(hours=2)
# Nearly every job has some chance of preemption, and below this it is not worth a line.
LEAST_PREEMPTION_CHANCE = 0.2
PREEMPTION_MEMORY = timedelta(days=30)

_RUNNING = f"""
-- One row per running job and host.
with preemptions as (
    select cluster, "partition", count(*) filter (rule = 'preempted' and ended_at <= $until) as preempted,
        sum(seconds_between(started_at, least(ended_at, $until))) as run_seconds
    from jobs
    where started_at < $until and started_at >= plus_seconds($until, -$memory)
    group by all
    having preempted >= $fewest and run_seconds > 0
),

slow as (
    select cluster, host, max(slowdown) as slowdown from slow_gpus
    where {is_ongoing("started_at", "ended_at")}
        and (check_name is not null or last_seen_at >= plus_seconds($until, -$still_slow))
    group by all
)

select distinct
    stay.cluster, stay.host, stay.job_id, jobs."user", jobs.gpus, jobs."partition", fleet.pool,
    jobs.time_limit_seconds - seconds_between(jobs.started_at, $until) as left_seconds,
    preempted / preemptions.run_seconds as preemptions_per_second,
    -- Of a job with a part of the host, it is not known here which GPUs it has.
    if(stay.gpus >= fleet.gpus, slow.slowdown, null) as slowdown
from {RUNNING} as stay
join {HOSTS} as fleet using (cluster, host)
left join slow using (cluster, host)
left join jobs using (attempt_id)
left join preemptions on preemptions.cluster = stay.cluster and preemptions."partition" = jobs."partition"
where are_jobs_known and not is_out
order by all
"""


@dataclass(frozen=True)
class Move:
    cluster: str
    job_id: str
    user: str | None
    gpus: int | None
    # None where the danger is not in one host.
    host: str | None
    trigger: Trigger
    # What staying is expected to lose, against what moving loses for certain.
    stay_seconds: float | None
    move_seconds: float
    pays: bool | None
    why: str


@dataclass(frozen=True)
class Stay:
    """A running job on one of its hosts."""

    host: str
    job_id: str
    attempt_id: str
    partition: str | None
    account: str | None
    # The host of each of its pods, on whatever host.
    pods: dict[str, str]
    why: str


def stays_worth_ending(
    ledger: Ledger, scope: Scope, settings: AdviceSettings, now: datetime, hosts: Collection[str]
) -> list[Stay]:
    """The jobs on these hosts of one cluster that it pays to move."""
    moves = job_moves(ledger, scope, settings, open_flags(ledger, scope, settings, now), now)
    reasons = {move.job_id: move.why for move in moves if move.pays}
    rows = scope.rows(
        ledger,
        f"""
        select stay.job_id, attempt_id::varchar as attempt_id, jobs."partition", jobs.account,
            list(distinct host) as hosts, list([pod, host]) filter (pod is not null) as pods
        from {RUNNING} as stay join jobs using (attempt_id)
        where stay.cluster = $cluster and list_contains($jobs, stay.job_id)
        group by all order by all
        """,
        jobs=list(reasons) or [""],
    )
    names = ("job_id", "attempt_id", "partition", "account")
    return [
        Stay(
            host,
            **{name: row[name] for name in names},
            pods=dict(row["pods"] or ()),
            why=reasons[row["job_id"]],
        )
        for row in rows
        for host in sorted(row["hosts"])
        if host in hosts
    ]


def job_moves(
    ledger: Ledger, scope: Scope, settings: AdviceSettings, flags: list[Flag], now: datetime
) -> list[Move]:
    """For each job that has a reason to move, its costliest reason. Most to gain first."""
    flags_on = defaultdict(list)
    for flag in flags:
        flags_on[flag.cluster, flag.host].append(flag)
    cost = (settings.checkpoint_write + settings.restart).total_seconds()
    moves: dict[tuple[str, str], Move] = {}
    lengths = {"memory": PREEMPTION_MEMORY.total_seconds(), "still_slow": STILL_THROTTLED.total_seconds()}
    for job in scope.rows(ledger, _RUNNING, fewest=FEWEST_FAILURES, **lengths):
        key = job["cluster"], job["job_id"]
        for trigger, stay, why in _dangers(job, flags_on[job["cluster"], job["host"]], settings, now):
            host, pays = (
                None if trigger in ("preemption", "maintenance") else job["host"],
                None if stay is None else stay > cost,
            )
            move = Move(*key, job["user"], job["gpus"], host, trigger, stay, cost, pays, why)
            moves[key] = max(moves.get(key, move), move, key=_gain)
    return sorted(moves.values(), key=lambda move: -_gain(move) * ((move.gpus or 1) if move.pays else 1))


def _gain(move: Move) -> float:
    return 0 if move.stay_seconds is None else move.stay_seconds - move.move_seconds


def _dangers(
    job: Row, flags: list[Flag], settings: AdviceSettings, now: datetime
) -> Iterator[tuple[Trigger, float | None, str]]:
    left = None if job["left_seconds"] is None else max(0, job["left_seconds"])
    # A kill comes halfway between two checkpoints, on average.
    killed = (settings.checkpoint_every / 2 + settings.restart).total_seconds()
    if slowdown := job["slowdown"]:
        why = f"One of its GPUs is {format_share(slowdown)} slower than its peers, and the rest wait for it."
        yield "throttling", left and left * slowdown, why
    for flag in flags:
        if flag.is_slow:
            if not slowdown:
                yield "throttling", None, "Its host has a slow GPU, which it may or may not hold."
            continue
        if flag.is_fault and flag.family == "check":
            why = "Its host failed a check, so the work that it does there from now on is in doubt."
            yield "failure trend", killed if left is None else left, why
            continue
        if flag.is_fault:
            why = "Its host has a fatal fault, which is assumed to kill it. It may have hung already."
            yield "failure trend", killed if left is None else min(killed, left), why
            continue
        if flag.family == "thermal" and now - flag.last_seen_at <= STILL_THROTTLED:
            yield "throttling", left and left * settings.throttle_slowdown, _throttling(left, settings)
        if flag.precision is None:
            yield "failure trend", None, f"Its host's {flag.family} warning is of unknown precision."
            continue
        # Failures are taken to spread evenly over twice their median lead.
        spread = 2 * (flag.lead_seconds or HORIZON.total_seconds())
        chance = flag.precision * (1 if left is None else min(1, left / spread))
        why = (
            f"After its {flag.family} warning, the host's chance of failing first is {format_share(chance)}."
        )
        yield "failure trend", chance * killed, why
    ahead = [
        each.next_start(now) for each in settings.maintenance if each.covers(job["cluster"], job["pool"])
    ]
    start = min(filter(None, ahead), default=None)
    if start and (left is None or now + timedelta(seconds=left) > start):
        why = f"Maintenance starts at {format_time(start)}"
        yield (
            "maintenance",
            left and killed,
            why + (", before its time limit." if left else "; its limit is not known."),
        )
    chance = -expm1(-(job["preemptions_per_second"] or 0) * (left or 0))
    if chance >= LEAST_PREEMPTION_CHANCE:
        why = f"In {job['partition']}, the chance of preemption before its limit is {format_share(chance)}."
        yield "preemption", chance * killed, why


def _throttling(left: float | None, settings: AdviceSettings) -> str:
    even = (settings.checkpoint_write + settings.restart).total_seconds() / settings.throttle_slowdown
    return (
        f"At an assumed {format_share(settings.throttle_slowdown)} slowdown, moving pays with over "
        f"{format_duration(even)} to run. Time left to its limit: {format_duration(left)}."
    )
