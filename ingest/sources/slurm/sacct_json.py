"""`sacct --json` of old and new versions, turned into the records of `sacct -P`."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm.advice import SAVE_JOBS
from gpuledger.ingest.sources.slurm.attempts import COLUMNS, STATES
from gpuledger.ingest.sources.slurm.json_values import (
    decoded,
    document_items,
    list_at,
    opening,
    text_at,
    value_at,
)
from gpuledger.ingest.sources.slurm.layout import find_layout

_JOBS_PER_FRAME = 10_000
_SCHEMA = {**dict.fromkeys(sorted(COLUMNS), pl.String), "line": pl.Int64}
_JOB_PATHS = {
    "jobidraw": ("job_id",),
    "cluster": ("cluster",),
    "jobname": ("name",),
    "user": ("user",),
    "account": ("account",),
    "partition": ("partition",),
    "reason": ("state", "reason"),
    "comment": ("comment", "job"),
    "submit": ("time", "submission"),
    "timelimitraw": ("time", "limit"),
    "nodelist": ("nodes",),
    "failednode": ("failed_node",),
    "restarts": ("restart_cnt",),
}
# Listed after the base state, but they are what sacct prints.
_OVERRIDING_FLAGS = ("REQUEUED", "RESIZING", "REVOKED")
_KNOWN_FLAGS = {*STATES, "LAUNCH_FAILED", "UPDATE_DB", "RECONFIG_FAIL", "POWER_UP_NODE"}
Record = dict[str, str | None]


def is_json(head: str) -> bool:
    return opening(head) is not None and find_layout(head[: opening(head)]) is None


def recognises(head: str) -> bool:
    return is_json(head) and '"jobs"' in head and ('"derived_exit_code"' in head or '"Slurm' in head)


def records(file: InputFile, landing: Landing) -> Iterator[pl.DataFrame]:
    items = document_items(file, "jobs", SAVE_JOBS)
    for offset in range(0, len(items), _JOBS_PER_FRAME):
        rows: list[Record] = []
        for job in map(decoded, items[offset : offset + _JOBS_PER_FRAME]):
            rows += _records_of(job)
            for flag in map(str, list_at(job, "state", "current")[1:]):
                if flag not in _KNOWN_FLAGS:
                    landing.unrecognised("Slurm job state", flag)
        landing.records_read += len(rows)
        yield pl.DataFrame(rows, _SCHEMA)


def _records_of(job: Any) -> Iterator[Record]:
    record = {name: text_at(job, *path) for name, path in _JOB_PATHS.items()} | _times(job)
    state = _state(list_at(job, "state", "current"))
    if state == "CANCELLED" and (who := text_at(job, "kill_request_user")):
        state = f"CANCELLED by {who}"
    if value_at(job, "time", "limit", "infinite"):
        record["timelimitraw"] = "UNLIMITED"
    job_id = _printed_id(job)
    yield record | {
        "jobid": job_id,
        "state": state,
        "exitcode": _exit_status(value_at(job, "exit_code"), state),
        "derivedexitcode": _exit_status(value_at(job, "derived_exit_code"), None),
        "alloctres": _resources(list_at(job, "tres", "allocated")),
        "reqtres": _resources(list_at(job, "tres", "requested")),
    }
    for step in list_at(job, "steps") if job_id else []:
        state = _state(list_at(step, "state"))
        step_id = text_at(step, "step", "id") or text_at(step, "step", "id", "step_id") or "unknown"
        yield _times(step) | {
            "jobid": f"{job_id}.{step_id.rpartition('.')[2]}",
            "cluster": record["cluster"],
            "jobname": text_at(step, "step", "name"),
            "state": state,
            "exitcode": _exit_status(value_at(step, "exit_code"), state),
        }


def _times(item: Any) -> Record:
    names = {"start": "start", "end": "end", "elapsedraw": "elapsed"}
    return {ours: text_at(item, "time", theirs) for ours, theirs in names.items()}


def _state(words: list[Any]) -> str | None:
    return next((flag for flag in _OVERRIDING_FLAGS if flag in words), str(words[0]) if words else None)


def _printed_id(job: Any) -> str | None:
    array, group = text_at(job, "array", "job_id"), text_at(job, "het", "job_id")
    if array not in (None, "0"):
        if task := text_at(job, "array", "task_id"):
            return f"{array}_{task}"
        if tasks := text_at(job, "array", "task"):
            return f"{array}_[{tasks}]"
    if group not in (None, "0") and (offset := text_at(job, "het", "job_offset")):
        return f"{group}+{offset}"
    return text_at(job, "job_id")


def _exit_status(status: Any, state: str | None) -> str | None:
    code = text_at(status, "return_code")
    signal = text_at(status, "signal", "id") or text_at(status, "signal", "signal_id")
    if signal not in (None, "0"):
        return f"0:{signal}"
    # Slurm 22.05 reports every exit code as a success, so its 0 counts only where the state agrees.
    is_old = isinstance(value_at(status, "status"), str)
    if code is None or (code == "0" and (state == "FAILED" or (is_old and state != "COMPLETED"))):
        return None
    return f"{code}:0"


def _resources(items: list[Any]) -> str | None:
    names = ("/".join(filter(None, (text_at(item, "type"), text_at(item, "name")))) for item in items)
    return (
        ",".join(f"{name}={text_at(item, 'count')}" for name, item in zip(names, items, strict=True)) or None
    )
