"""The output of nvidia-smi -q, dcgmi diag and health, nccl-tests and gpu-burn, as check results."""

import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.checks import check_event
from gpuledger.ingest.sources.gpu_tools.findings import Check, Findings, Sign
from gpuledger.ingest.sources.gpu_tools.runs import Run, is_only_runs, runs_in
from gpuledger.models.errors import Refusal
from gpuledger.models.fleet.host_identity import short_name
from gpuledger.models.fleet.pci import normalise_pci
from gpuledger.models.ledger.tables.common import EVENTS
from gpuledger.models.text.times import parse_time

_SAID_KEPT = 500
_MOST_BEHIND_UTC = timedelta(hours=12)
# A GPU keeps these for life, so a reading tells only that they had happened by then.
_OF_UNKNOWN_AGE = ("row_remap_failure", "gpu_memory_worn_out")


def recognises(file: InputFile) -> bool:
    """A program's log may quote any output, of any age, so it does not count as the tool's."""
    return holds_output(file) and is_only_runs(file.lines())


def holds_output(file: InputFile) -> bool:
    return bool(runs_in(file.head()))


def read(file: InputFile, landing: Landing) -> None:
    text = file.document("Split it between runs.").decode(errors="replace").replace("\r\n", "\n")
    runs = runs_in(text if "\n" in text else text.replace("\r", "\n"))
    if not runs:
        raise Refusal("It holds no output of nvidia-smi -q, dcgmi diag or health, nccl-tests or gpu-burn.")
    found = [(run, run.tool.parse(run.text)) for run in runs]
    times = _times(found, file, len(text), landing)
    names = {check.host for _, findings in found for check in findings.checks if check.host}
    labels = {run.label for run in runs if not run.hosts}
    events = []
    for run, findings in found:
        landing.records_read += 1
        for doubt in findings.doubts:
            landing.notice(f"{run.tool.NAME}: {doubt[:_SAID_KEPT].rstrip('.')}.")
        for wording in findings.unknown:
            landing.unrecognised(f"{run.tool.NAME} wording", re.sub(r"\d+", "N", wording))
        if run.line not in times:
            continue
        rows = [(check.host, _check_row(check, times[run.line])) for check in findings.checks]
        rows += [(None, _sign_row(sign, times[run.line])) for sign in findings.signs]
        for named, row in rows:
            hosts = _hosts(run, named, len(names), len(labels - {""}), landing)
            events += [row | {"host": host, "line": run.line} for host in hosts]
    landing.add(EVENTS, events)


def _hosts(run: Run, named: str | None, names: int, tasks: int, landing: Landing) -> list[str]:
    """The hosts of one result. `names` and `tasks` count those that the whole file has."""
    given = landing.options.host
    if named and names == 1 and given and not run.hosts and short_name(given) != short_name(named):
        # In a container, the tool knows only the container's name.
        landing.notice(f"It names the host {named}, which was taken to be {given}.")
        return [given]
    if hosts := [named] if named else run.hosts:
        return hosts
    if tasks > 1:
        raise Refusal(
            "Its lines are labelled by task, not by host. Save one file for each host, or use pdsh."
        )
    if not given:
        raise Refusal(f"This output of {run.tool.NAME} names no host. Pass --host.")
    return [given]


def _times(
    found: list[tuple[Run, Findings]], file: InputFile, size: int, landing: Landing
) -> dict[int, datetime]:
    """By its line, when each run with a result ended.

    Undated runs of one host keep their order, a second apart, up to the file's time. When the file has
    grown, those that were read before keep their times, or an old failure would follow its own repair.
    """
    before = json.loads(landing.load.position or "{}")
    state = {"size": size, "modified_at": str(file.modified_at)}
    kept = before["times"] if before and (before["size"] < size or state.items() <= before.items()) else {}
    times, later = {}, Counter[str]()
    for run, findings in reversed(found):
        if not findings.checks and not findings.signs:
            continue
        clock, abbreviation = _clock_in(findings.stamp or "")
        if moment := clock and _own_time(clock, abbreviation, landing):
            times[run.line] = moment
        elif str(run.line) in kept:
            times[run.line] = datetime.fromisoformat(kept[str(run.line)])
        elif ended_at := landing.options.until or file.modified_at:
            if clock and not landing.options.until:
                # A copy of an old pass must not pass for a new one.
                ended_at = min(ended_at, clock + _MOST_BEHIND_UTC)
            times[run.line] = ended_at - timedelta(seconds=later[run.label])
            later[run.label] += 1
            if not landing.options.until:
                landing.notice("Runs that give no time were dated by the file's. Pass --to if that is wrong.")
        else:
            raise Refusal(f'This output of {run.tool.NAME} has no time. Pass it, as in --to "$(date -Is)".')
    landing.load.position = json.dumps(state | {"times": times}, default=datetime.isoformat)
    return times


def _clock_in(stamp: str) -> tuple[datetime | None, str]:
    """A time as `date` prints it, as if in UTC, and its zone's abbreviation. None in another language."""
    abbreviation = re.search(r"\b(?![AP]M\b)[A-Z]{3,5}\b|(?<= )[+-]\d{2,4}\b", stamp)
    name = abbreviation[0] if abbreviation else ""
    try:
        return parse_time(stamp.replace(name, ""), lambda: UTC), name
    except ValueError:
        return None, name


def _own_time(clock: datetime, name: str, landing: Landing) -> datetime | None:
    """That time in UTC, or None if the abbreviation is of another zone."""
    zone = UTC if name in ("UTC", "GMT") else landing.zone()
    readings = (clock.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    return next((each.astimezone(UTC) for each in readings if name in ("", "GMT", each.tzname())), None)


def _check_row(check: Check, occurred_at: datetime) -> dict[str, Any]:
    row = check_event(
        check.name,
        occurred_at,
        check.result == "passed",
        gpu=check.gpu,
        pci=check.pci,
        said=check.said and check.said[:_SAID_KEPT],
        is_timeout=check.result == "timeout",
        is_wrong_result=check.is_wrong_result,
        value=check.value,
        unit=check.unit if check.value else None,
        model=check.model,
        gpus=check.gpus,
    )
    severity = check.result if check.result == "inconclusive" else row["severity"]
    return row | {"severity": severity, "serial": check.serial}


def _sign_row(sign: Sign, seen_at: datetime) -> dict[str, Any]:
    is_dated = sign.kind not in _OF_UNKNOWN_AGE
    return {
        "origin": "check",
        "kind": sign.kind,
        "severity": sign.severity,
        "occurred_at" if is_dated else "seen_at": seen_at,
        "gpu_uuid": sign.gpu,
        "pci": normalise_pci(sign.pci or ""),
        # The key of an undated event has no time, and each sighting must stand by itself.
        "message": sign.said[:_SAID_KEPT] + ("" if is_dated else f" (seen {seen_at:%Y-%m-%d %H:%M:%S} UTC)"),
    }
