"""sacct's records, in whatever form they came, as attempts and steps."""

import re
from collections.abc import Collection
from datetime import datetime
from itertools import pairwise
from typing import Any

import polars as pl

from gpuledger.ingest.impossible_times import credible_span
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm import fields
from gpuledger.ingest.sources.slurm.advice import SAVE_JOBS
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.frames import has_values
from gpuledger.models.ledger.tables.common import ATTEMPTS, COVERAGE, STEPS
from gpuledger.models.ledger.tables.slurm import PROVISIONAL_ATTEMPTS
from gpuledger.models.ledger.tables.table import Table

COLUMNS = {
    *("jobid", "jobidraw", "cluster", "jobname", "user", "uid", "account", "partition", "state"),
    *("exitcode", "derivedexitcode", "reason", "comment", "submit", "start", "end", "elapsed"),
    *("elapsedraw", "timelimit", "timelimitraw", "nodelist", "alloctres", "reqtres", "allocgres"),
    *("failednode", "restarts"),
}
_OPEN_STATES = ["PENDING", "RUNNING", "SUSPENDED"]
_FINAL_STATES = [
    *("COMPLETED", "RESIZING", "REVOKED", "CANCELLED", "REQUEUED", "FAILED", "NODE_FAIL", "BOOT_FAIL"),
    *("PREEMPTED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY"),
]
STATES = {
    **{state: state for state in _OPEN_STATES + _FINAL_STATES},
    **dict.fromkeys(("COMPLETING", "CONFIGURING", "SIGNALING", "STAGE_OUT", "STOPPED"), "RUNNING"),
    **dict.fromkeys(("EXPEDITING", "RESV_DEL_HOLD"), "PENDING"),
    **dict.fromkeys(("REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT"), "REQUEUED"),
}
_STATE_SHAPE = re.compile(r"[A-Z][A-Z_]{3,39}")
# So many jobs without one requeue are unusual enough to mention.
_MANY_JOBS = 5_000
_CANCELLED_BY = re.compile(r"CANCELLED by ([\w.@-]+)", re.IGNORECASE)

# Built once, since building them takes longer than running them on a small file.
_state, _start, _end = pl.col("state"), pl.col("started_at"), pl.col("ended_at")
_IS_OPEN, _HAS_BEGUN = _state.is_in(_OPEN_STATES), _state != "PENDING"
_REACHED = _start + (pl.col("seconds") * 1_000_000).cast(pl.Duration("us"))
_EXIT_STATUS = pl.col("exitcode").str.split_exact(":", 1).struct
_OF_RECORDS = {
    "name": pl.col("jobname"),
    "exit_code": _EXIT_STATUS[0].cast(pl.Int64, strict=False),
    "exit_signal": _EXIT_STATUS[1].cast(pl.Int64, strict=False),
    "started_at": pl.when(_HAS_BEGUN).then(_start),
    "ended_at": pl.when(~_IS_OPEN).then(pl.coalesce(_end, _REACHED)),
    "reached_at": pl.when(_HAS_BEGUN).then(pl.coalesce(_REACHED, _start)),
}
_RECORD_FAULTS = {
    "it has no job id": pl.col("job_id").is_null(),
    "its State is not one that Slurm prints": _state.is_null(),
    "its Start is not a time": fields.is_unreadable("start", "started_at"),
    "its End is not a time": fields.is_unreadable("end", "ended_at"),
}
_HAD_NO_HOSTS = pl.col("nodelist").str.contains(f"(?i)^(?:{'|'.join(map(re.escape, fields.NO_HOSTS))})$")
_JOB_FAULTS = {
    "its Submit is not a time": fields.is_unreadable("submit", "submitted_at"),
    "its NodeList is not a host list": pl.col("hosts").is_null() & ~_HAD_NO_HOSTS,
    "it is over but has no End": ~_IS_OPEN & _end.is_null(),
    "it ends before it starts": (_end < _start) & ~_HAD_NO_HOSTS.fill_null(False),
}
_who, _user = pl.col("canceller"), pl.col("user")
_IS_OWNER = (
    pl.when(~_who.str.contains(r"^\d+$"))
    .then(_who == _user)
    .when(fields.whole_number("uid").is_not_null())
    .then(_who == pl.col("uid"))
    .when(_who == "0")
    .then(_user.eq_missing("root"))
)
_OBSERVED = pl.coalesce("ended_at", "reached_at", "submitted_at")
_OF_JOBS = {
    "scheduler": pl.lit("slurm"),
    "started_at": pl.when(_HAD_NO_HOSTS).then(None).otherwise(_start),
    "observed_at": _OBSERVED,
    "derived_exit": pl.col("derivedexitcode"),
    # Old versions show GPUs only in AllocGRES.
    "gpus": pl.when(~pl.col("has_slices")).then(pl.max_horizontal("gpus", "gres_gpus")),
    "job": pl.col("job_id").hash(),
    "number": fields.whole_number("job_id"),
    "moment": pl.max_horizontal(_OBSERVED, "submitted_at"),
    "is_resized": _state == "RESIZING",
}
# Each is null where the column that it is read from is.
_OF_OPTIONAL_COLUMNS = {
    "raw_id": ("jobidraw", pl.when(pl.col("jobidraw").str.contains(r"^\d+$")).then("jobidraw")),
    "cancelled_by": ("canceller", _IS_OWNER.replace_strict({True: "owner", False: "admin"}, default=None)),
    "reason": ("reason", pl.when(pl.col("reason") != "None").then("reason")),
    "failed_host": (
        "failednode",
        pl.when(~pl.col("failednode").is_in(["None", "(null)"])).then("failednode"),
    ),
    "restarts": ("restarts", fields.whole_number("restarts")),
}
_SEEN = ["cluster", "submitted_at", "started_at", "ended_at", "moment", "gpus", "is_resized", "job", "number"]


class JobReader:
    """Lands one source's records, a frame at a time."""

    def __init__(self, landing: Landing, columns: Collection[str]) -> None:
        self._landing = landing
        self._columns = columns
        self._clock = fields.Clock(landing, SAVE_JOBS)
        self._seen: list[pl.DataFrame] = []
        self._has_restarts = False

    def land(self, records: pl.DataFrame) -> None:
        frame = self._checked(self._typed(records))
        is_step = frame["step_id"].is_not_null()
        self._add(STEPS, frame, is_step)
        attempts = self._attempts(frame.filter(~is_step) if is_step.any() else frame)
        has_submit, has_start, has_end = (
            attempts[name].is_not_null() for name in ("submitted_at", "started_at", "ended_at")
        )
        # Only a finished attempt with its full key is beyond revision.
        is_final = has_end & has_submit & self._has_printed_id(attempts)
        is_final &= attempts["later_submitted_at"].is_null()
        self._add(ATTEMPTS, attempts, is_final)
        self._add(PROVISIONAL_ATTEMPTS, attempts, ~is_final & (has_submit | has_start | has_end))
        self._seen.append(attempts[_SEEN])
        self._has_restarts |= has_values(attempts["restarts"]) and bool(attempts["restarts"].sum())

    def finish(self) -> None:
        """Say what a saved file covers, and what it seems to lack."""
        if not self._seen or (seen := pl.concat(self._seen)).is_empty():
            if self._landing.rows_kept:
                self._landing.notice(
                    f"It holds steps but no jobs; a spreadsheet may have added .0. {SAVE_JOBS}"
                )
            return
        for jobs in seen.partition_by("cluster") if has_values(seen["cluster"]) else [seen]:
            self._land_coverage(jobs["cluster"][0], jobs)
        if _lacks_earlier_attempts(seen, self._has_restarts):
            self._landing.notice(
                "It seems to have been saved without -D, which hides the attempts that failed before a "
                f"requeue. {SAVE_JOBS}"
            )
        if "nodelist" not in self._columns:
            self._landing.notice(f"It has no NodeList, so no failure can be traced to a host. {SAVE_JOBS}")
        if not has_values(seen["gpus"]):
            self._landing.notice(
                f"It has no whole AllocTRES with whole GPUs, so GPU counts are unknown. {SAVE_JOBS}"
            )
        elif not seen["gpus"].sum():
            self._landing.notice(
                "No job in it has a GPU. Unless others of the cluster have, GPU counts are unknown. "
                "Check that AccountingStorageTRES lists gres/gpu."
            )

    def _has_printed_id(self, attempts: pl.DataFrame) -> pl.Series | bool:
        return "jobid" in self._columns

    def _add(self, table: Table, frame: pl.DataFrame, is_wanted: pl.Series) -> None:
        if is_wanted.any():
            rows = frame[[name for name in table.columns if name in frame.columns]]
            self._landing.add(table, rows if is_wanted.all() else rows.filter(is_wanted))

    def _land_coverage(self, cluster: str | None, jobs: pl.DataFrame) -> None:
        options = self._landing.options
        if not (span := credible_span(jobs["moment"], len(jobs), options.now)):
            return
        first, last = span
        if first != jobs["moment"].min():
            jobs = jobs.filter(pl.col("moment") >= first)
        first = options.since or fields.safe_start(jobs["started_at"], jobs["ended_at"], last)
        cover_jobs(self._landing, cluster, first, min(last, options.until or last))

    def _typed(self, records: pl.DataFrame) -> pl.DataFrame:
        if "elapsedraw" in self._columns:
            seconds = records.select(fields.whole_number("elapsedraw")).to_series()
        else:
            seconds = fields.duration_seconds(records["elapsed"])
        identity = _either(records["jobid"], records["jobidraw"]).str.splitn(".", 2).struct.unnest()
        verdict = records["state"]
        added = [
            identity.to_series(0).alias("job_id"),
            identity.to_series(1).alias("step_id"),
            fields.by_value(verdict, _state_named, pl.String),
        ]
        states = added[-1].drop_nulls()
        for state, count in states.filter(~states.is_in(list(STATES))).value_counts().iter_rows():
            self._landing.unrecognised("Slurm job state", state, count)
        frame = self._clock.with_span(records, seconds)
        return frame.replace_column(frame.get_column_index("state"), verdict.alias("verdict")).hstack(added)

    def _checked(self, frame: pl.DataFrame) -> pl.DataFrame:
        ids = frame["job_id"]
        if cut := next((text for text in ids.filter(ids.str.ends_with("+")) if "[" not in text), None):
            raise Refusal(f"Its job ids are cut off ({cut!r}). {SAVE_JOBS}")
        # What a job has not yet done may have a forecast for its time.
        frame = frame.with_columns(
            true_start=_OF_RECORDS["started_at"], true_end=pl.when(~_IS_OPEN).then(_end)
        )
        faults = _RECORD_FAULTS | self._clock.impossible(frame, true_start="Start", true_end="End")
        return fields.without_faulty(frame, faults, self._landing).with_columns(**_OF_RECORDS)

    def _attempts(self, jobs: pl.DataFrame) -> pl.DataFrame:
        minutes = fields.by_value(jobs["timelimitraw"], _minutes_as_seconds, pl.Int64)
        # What was asked for stands in where nothing was given.
        resources = _either(jobs["alloctres"], jobs["reqtres"])
        submitted_at = self._clock.times(jobs["submit"])
        added = {
            "submitted_at": submitted_at,
            "later_submitted_at": self._clock.later_readings(jobs["submit"], submitted_at),
            "hosts": fields.host_lists(jobs["nodelist"], SAVE_JOBS),
            "gpus": fields.gpu_counts(resources),
            "has_slices": fields.has_gpu_slices(resources) | fields.has_gpu_slices(jobs["allocgres"]),
            "gres_gpus": fields.gpu_counts(jobs["allocgres"]),
            "canceller": fields.by_value(jobs["verdict"], _canceller, pl.String),
            "time_limit_seconds": _either(minutes, fields.duration_seconds(jobs["timelimit"])),
            "is_unlimited": _either(jobs["timelimitraw"], jobs["timelimit"]) == "UNLIMITED",
        }
        jobs = jobs.hstack([column.alias(name) for name, column in added.items()])
        impossible = self._clock.impossible(jobs, submitted_at="Submit", reached_at="Start plus Elapsed")
        optional = {
            name: read for name, (source, read) in _OF_OPTIONAL_COLUMNS.items() if has_values(jobs[source])
        }
        return fields.without_faulty(jobs, _JOB_FAULTS | impossible, self._landing).with_columns(
            **_OF_JOBS, **optional
        )


def cover_jobs(landing: Landing, cluster: str | None, first: datetime, last: datetime) -> None:
    if first <= last:
        span = {"cluster": cluster, "subject": "jobs", "started_at": first, "ended_at": last}
        landing.add(COVERAGE, [span], counted=False)


def _state_named(text: str) -> str | None:
    """A later release's state stays as it is, so that its job counts with an unknown outcome."""
    word = text.upper().partition(" ")[0]
    if word in STATES:
        return STATES[word]
    if not word.endswith("+"):
        is_cut = any(name.startswith(word) for name in STATES)
        return word if _STATE_SHAPE.fullmatch(text) and not is_cut else None
    meant = {state for name, state in STATES.items() if name.startswith(word[:-1])}
    return meant.pop() if len(meant) == 1 else None


def _either(first: pl.Series, second: pl.Series) -> pl.Series:
    return first.zip_with(first.is_not_null(), second) if first.has_nulls() else first


def _minutes_as_seconds(text: str) -> int | None:
    return int(found[1]) * 60 if (found := re.fullmatch(r"([0-9]{1,9})(?:\.0)?", text)) else None


def _canceller(state: str) -> str | None:
    found = _CANCELLED_BY.fullmatch(state)
    return found[1] if found and found[1] not in ("-1", "4294967294", "4294967295") else None


def _lacks_earlier_attempts(seen: pl.DataFrame, has_restarts: bool) -> bool:
    """A requeue renews Submit, so a requeued job seems younger than jobs with higher numbers."""
    # A resized job has several rows even without -D.
    if seen["is_resized"].any():
        seen = seen.filter(~pl.col("is_resized"))
    jobs = seen[["cluster", "job"]].hash_rows().n_unique()
    if (
        jobs < len(seen)
        and seen[["cluster", "job", "submitted_at", "started_at"]].hash_rows().n_unique() > jobs
    ):
        return False
    if jobs >= _MANY_JOBS or has_restarts:
        return True
    columns = (seen[name].to_physical().to_list() for name in ("cluster", "number", "submitted_at"))
    numbered: list[tuple[Any, ...]] = sorted(
        (cluster or "", *rest) for cluster, *rest in zip(*columns, strict=True) if None not in rest
    )
    return any(one[0] == other[0] and other[2] - one[2] < -(10**6) for one, other in pairwise(numbered))
