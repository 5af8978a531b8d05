"""sacct's records, in whatever form they came, as attempts and steps."""

from collections.abc import Collection
from datetime import datetime

import polars as pl

from gpuledger.ingest.impossible_times import credible_span
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm import fields
from gpuledger.ingest.sources.slurm.advice import SAVE_JOBS
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.common import ATTEMPTS, COVERAGE, STEPS
from gpuledger.models.ledger.tables.slurm import PROVISIONAL_ATTEMPTS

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
_STATES = {
    **{state: state for state in _OPEN_STATES + _FINAL_STATES},
    **dict.fromkeys(("COMPLETING", "CONFIGURING", "SIGNALING", "STAGE_OUT", "STOPPED"), "RUNNING"),
    **dict.fromkeys(("REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT"), "REQUEUED"),
}
# So many jobs without one requeue are unusual enough to mention.
_MANY_JOBS = 5_000


class JobReader:
    """Lands one source's records, a frame at a time."""

    def __init__(self, landing: Landing, columns: Collection[str]) -> None:
        self._landing = landing
        self._columns = columns
        self._clock = fields.Clock(landing, SAVE_JOBS)
        self._seen: list[pl.DataFrame] = []

    def land(self, records: pl.DataFrame) -> None:
        frame = self._checked(self._typed(records))
        is_step = pl.col("step_id").is_not_null()
        steps = frame.filter(is_step)
        self._landing.add(STEPS, steps.select("cluster", "line", *STEPS.fields))
        attempts = self._attempts(frame.filter(~is_step))
        # Only a finished attempt with its full key is beyond revision.
        is_final = pl.col("ended_at").is_not_null() & pl.col("submitted_at").is_not_null()
        is_final &= pl.lit("jobid" in self._columns)
        is_dated = pl.coalesce("submitted_at", "started_at", "ended_at").is_not_null()
        landed = attempts.select("cluster", "line", *ATTEMPTS.fields)
        self._landing.add(ATTEMPTS, landed.filter(is_final))
        self._landing.add(PROVISIONAL_ATTEMPTS, landed.filter(~is_final & is_dated))
        self._seen.append(
            attempts.select(
                "cluster",
                "submitted_at",
                "started_at",
                "ended_at",
                "observed_at",
                "gpus",
                is_resized=pl.col("state") == "RESIZING",
                job=pl.col("job_id").hash(),
                number=fields.whole_number("job_id"),
                restarts=fields.whole_number("restarts"),
            )
        )

    def finish(self) -> None:
        """Say what a saved file covers, and what it seems to lack."""
        if not self._seen or (seen := pl.concat(self._seen)).is_empty():
            if self._landing.rows_kept:
                self._landing.notice(
                    f"It holds steps but no jobs; a spreadsheet may have added .0. {SAVE_JOBS}"
                )
            return
        for (cluster,), jobs in seen.group_by("cluster"):
            self._land_coverage(cluster, jobs)
        if _lacks_earlier_attempts(seen):
            self._landing.notice(
                "It seems to have been saved without -D, which hides the attempts that failed before a "
                f"requeue. {SAVE_JOBS}"
            )
        if "nodelist" not in self._columns:
            self._landing.notice(f"It has no NodeList, so no failure can be traced to a host. {SAVE_JOBS}")
        if not seen["gpus"].count():
            self._landing.notice(f"It has no whole AllocTRES, so GPU counts are unknown. {SAVE_JOBS}")
        elif not seen["gpus"].sum():
            self._landing.notice("No job in it has a GPU. Check that AccountingStorageTRES lists gres/gpu.")

    def _land_coverage(self, cluster: str | None, jobs: pl.DataFrame) -> None:
        options = self._landing.options
        moments = jobs.select(moment=pl.max_horizontal("observed_at", "submitted_at"))["moment"]
        if not (span := credible_span(moments, len(jobs), options.now)):
            return
        jobs, last = jobs.filter(moments >= span[0]), span[1]
        first = options.since or fields.safe_start(jobs["started_at"], jobs["ended_at"], last)
        cover_jobs(self._landing, cluster, first, min(last, options.until or last))

    def _typed(self, records: pl.DataFrame) -> pl.DataFrame:
        elapsed = "elapsedraw" in self._columns
        seconds = fields.whole_number("elapsedraw") if elapsed else fields.duration_seconds("elapsed")
        identity = pl.coalesce("jobid", "jobidraw").str.splitn(".", 2)
        exit_status = pl.col("exitcode").str.split_exact(":", 1)
        states = {text: _state_named(text) for text in records["state"].drop_nulls().unique()}
        return self._clock.with_span(records, seconds).with_columns(
            job_id=identity.struct[0],
            step_id=identity.struct[1],
            name="jobname",
            verdict="state",
            state=pl.col("state").replace_strict(states, default=None, return_dtype=pl.String),
            exit_code=exit_status.struct[0].cast(pl.Int64, strict=False),
            exit_signal=exit_status.struct[1].cast(pl.Int64, strict=False),
        )

    def _checked(self, frame: pl.DataFrame) -> pl.DataFrame:
        if cut := frame["job_id"].filter(frame["job_id"].str.contains(r"^[^\[]*\+$")).first():
            raise Refusal(f"Its job ids are cut off ({cut!r}). {SAVE_JOBS}")
        is_open = pl.col("state").is_in(_OPEN_STATES)
        reached = pl.col("started_at") + pl.duration(seconds="seconds")
        faults = {
            "it has no job id": pl.col("job_id").is_null(),
            "its State is not one that Slurm prints": pl.col("state").is_null(),
            "its Start is not a time": fields.is_unreadable("start", "started_at"),
            "its End is not a time": fields.is_unreadable("end", "ended_at"),
            **self._clock.impossible(frame, started_at="Start", ended_at="End"),
        }
        return fields.without_faulty(frame, faults, self._landing).with_columns(
            started_at=pl.when(pl.col("state") != "PENDING").then("started_at"),
            ended_at=pl.when(~is_open).then(pl.coalesce("ended_at", reached)),
            reached_at=pl.when(pl.col("state") != "PENDING").then(pl.coalesce(reached, "started_at")),
        )

    def _attempts(self, jobs: pl.DataFrame) -> pl.DataFrame:
        had_no_hosts = pl.col("nodelist").str.to_lowercase().is_in(fields.NO_HOSTS)
        jobs = jobs.with_columns(
            submitted_at=self._clock.times(jobs["submit"]),
            started_at=pl.when(had_no_hosts).then(None).otherwise("started_at"),
            hosts=fields.host_lists(jobs["nodelist"], SAVE_JOBS),
            gpus=_gpus(jobs),
        )
        is_over = ~pl.col("state").is_in(_OPEN_STATES)
        faults = {
            "its Submit is not a time": fields.is_unreadable("submit", "submitted_at"),
            **self._clock.impossible(jobs, submitted_at="Submit", reached_at="Start plus Elapsed"),
            "its NodeList is not a host list": pl.col("hosts").is_null() & ~had_no_hosts,
            "it is over but has no End": is_over & pl.col("ended_at").is_null(),
            "it ends before it starts": pl.col("ended_at") < pl.col("started_at"),
        }
        return fields.without_faulty(jobs, faults, self._landing).with_columns(
            scheduler=pl.lit("slurm"),
            raw_id=pl.col("jobidraw").str.extract(r"^(\d+)$", 1),
            observed_at=pl.coalesce("ended_at", "reached_at", "submitted_at"),
            cancelled_by=_cancelled_by(),
            derived_exit="derivedexitcode",
            reason=pl.when(pl.col("reason") != "None").then("reason"),
            failed_host=pl.when(~pl.col("failednode").is_in(["None", "(null)"])).then("failednode"),
            time_limit_seconds=pl.coalesce(
                fields.whole_number("timelimitraw") * 60, fields.duration_seconds("timelimit")
            ),
        )


def cover_jobs(landing: Landing, cluster: str | None, first: datetime, last: datetime) -> None:
    if first <= last:
        span = {"cluster": cluster, "subject": "jobs", "started_at": first, "ended_at": last}
        landing.add(COVERAGE, [span], counted=False)


def _state_named(text: str) -> str | None:
    word = text.upper().partition(" ")[0]
    if not word.endswith("+"):
        return _STATES.get(word)
    meant = {state for name, state in _STATES.items() if name.startswith(word[:-1])}
    return meant.pop() if len(meant) == 1 else None


def _gpus(jobs: pl.DataFrame) -> pl.Series:
    """Old versions show GPUs only in AllocGRES. What was asked for stands in where nothing was given."""
    given = fields.gpu_counts(jobs.select(pl.coalesce("alloctres", "reqtres")).to_series())
    return jobs.select(pl.max_horizontal(given, fields.gpu_counts(jobs["allocgres"]))).to_series()


def _cancelled_by() -> pl.Expr:
    who = pl.col("verdict").str.extract(r"(?i)^CANCELLED by ([\w.@-]+)$", 1)
    is_owner = (
        pl.when(who.is_in(["-1", "4294967294", "4294967295"]))
        .then(None)
        .when(~who.str.contains(r"^\d+$"))
        .then(who == pl.col("user"))
        .when(fields.whole_number("uid").is_not_null())
        .then(who == pl.col("uid"))
        .when(who == "0")
        .then(pl.col("user").eq_missing("root"))
    )
    return pl.when(is_owner).then(pl.lit("owner")).when(~is_owner).then(pl.lit("admin"))


def _lacks_earlier_attempts(seen: pl.DataFrame) -> bool:
    """A requeue renews Submit, so a requeued job seems younger than jobs with higher numbers."""
    # A resized job has several rows even without -D.
    seen = seen.filter(~pl.col("is_resized"))
    jobs = seen.select("cluster", "job").hash_rows().n_unique()
    if seen.select("cluster", "job", "submitted_at", "started_at").hash_rows().n_unique() > jobs:
        return False
    by_number = seen.drop_nulls("number").sort("cluster", "number")
    out_of_turn = pl.col("submitted_at").diff().over("cluster").dt.total_seconds() < -1
    return jobs >= _MANY_JOBS or bool(seen["restarts"].sum()) or by_number.select(out_of_turn.any()).item()
