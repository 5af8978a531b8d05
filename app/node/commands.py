"""What `agent` and `probe` do, for both command lines."""

from __future__ import annotations

import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

from gpuledger.ingest.node.host_metrics import HostMetrics, Sample
from gpuledger.ingest.node.messages import Reading
from gpuledger.ingest.node.outputs import SampleFile, serve
from gpuledger.ingest.node.poller import Poller
from gpuledger.ingest.node.probe.host import probe_cpu, probe_gpus
from gpuledger.ingest.node.probe.results import COULD_NOT_TEST, LatestResults, Report, write_results
from gpuledger.models.errors import Refusal
from gpuledger.models.rules import CONFIRMATIONS
from gpuledger.models.text.durations import DAY, format_duration, parse_duration

Notify = Callable[[str], None]


def run_agent(
    notify: Notify,
    *,
    address: str,
    port: int,
    output: Path | None,
    once: bool,
    every: str,
    deadline: str,
    host: str | None,
    probes: Path | None,
    only_probes: bool,
) -> None:
    if only_probes and not probes:
        raise Refusal("--only-probes needs the probe's file. Name it with --probes.")
    interval_seconds, deadline_seconds = _seconds(every, "--every"), _seconds(deadline, "--deadline")
    metrics, results = HostMetrics(_host_name(host)), LatestResults(probes) if probes else None

    def samples() -> list[Sample]:
        return [*(() if only_probes else metrics.samples()), *(results.samples() if results else ())]

    file = SampleFile(output or Path("-"), has_xids=not once) if output or once else None
    if not file:
        notify(f"Serving GPU metrics on {address} port {serve(samples, address, port)}.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    poller = Poller(deadline_seconds, metrics.hear)
    problem = unread = None
    try:
        for _ in _rounds(None if once else interval_seconds):
            reading = Reading() if only_probes else poller.poll()
            try:
                if results:
                    results.update()
            except OSError as error:
                if error.strerror != unread:
                    unread = error.strerror
                    notify(f"Cannot read {probes}: {unread}. Probe results are left out.")
            if file:
                file.write_xids(metrics)
            metrics.update(reading)
            if file:
                file.write_poll(samples())
            if reading.problem != problem:
                problem = reading.problem
                notify(
                    f"Cannot read the NVIDIA driver: {problem}." if problem else "The driver answers again."
                )
    finally:
        poller.close()
        if file:
            file.write_xids(metrics)


def run_probe(
    notify: Notify,
    *,
    level: str,
    device: str,
    output: Path | None,
    every: str | None,
    once: bool,
    deadline: str,
    gpus: int | None,
    host: str | None,
    drain_seconds: Callable[[], float | None] = lambda: None,
) -> int:
    """The exit status. `drain_seconds` gives the fleet's median, if that is known."""
    if (level, device) == ("passive", "cpu"):
        raise Refusal("--level passive reads only GPUs. With --device cpu, choose compute or full.")
    deadline_seconds, path, name = _seconds(deadline, "--deadline"), output or Path("-"), _host_name(host)
    interval_seconds = None if every is None else _seconds(every, "--every", 7)
    # A bad path shows before the work, not after it.
    write_results(path, name, datetime.now(timezone.utc), [])
    if interval_seconds:
        notify(exposure(interval_seconds, drain_seconds()))
    repeats = interval_seconds and not once
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0 if repeats else COULD_NOT_TEST))
    for _ in _rounds(interval_seconds if repeats else None):
        # A pass vouches only for the time at which it began.
        started_at = datetime.now(timezone.utc)
        # Closed between probes, since an open driver blocks a GPU's reset.
        with closing(Poller(deadline_seconds)) as poller:
            if device == "cpu":
                report = probe_cpu(level, poller, deadline_seconds)
            else:
                report = probe_gpus(level, poller, deadline_seconds, gpus)
        for line in _summary(report, device):
            notify(line)
        write_results(path, name, started_at, report.results)
    return report.status


def exposure(interval_seconds: float, drain_seconds: float | None) -> str:
    """How long a GPU that goes bad stays in use, on average, in words."""
    half, confirming = interval_seconds / 2, (CONFIRMATIONS - 1) * interval_seconds
    wrong, slow = (format_duration(half + more + (drain_seconds or 0)) for more in (0, confirming))
    least, drain = "at least ", "a drain, whose time is not known here"
    if drain_seconds is not None:
        least, drain = "", f"the fleet's median drain ({format_duration(drain_seconds)})"
    return (
        f"Exposure window: {least}{wrong} for wrong results, and {least}{slow} for slowness or hangs. "
        f"That is half an interval ({format_duration(half)}), for the latter the confirmations "
        f"({format_duration(confirming)}), and {drain}. For a busy GPU, add the time until it is idle."
    )


def _summary(report: Report, device: str) -> Iterator[str]:
    for each in report.results:
        if each.message:
            yield f"{each.check} {each.result}{f' on {each.gpu}' if each.gpu else ''}: {each.message}."
    for reason in report.untested:
        yield f"Not tested: {reason.rstrip('.')}."
    verdict = {0: "Passed", 1: "Could not test", 3: "Failed"}[report.status]
    passed = sum(each.result == "pass" for each in report.results) - len(report.slow)
    tally = f": {passed} of the {len(report.results)} checks that ran passed" if report.results else ""
    yield f"{verdict}{tally}." + (" This was the CPU; no GPU was tested." if device == "cpu" else "")


def _rounds(interval_seconds: float | None) -> Iterator[None]:
    """One at each interval, or with none, only one."""
    while True:
        started = time.monotonic()
        yield
        if interval_seconds is None:
            return
        time.sleep(max(0, started + interval_seconds - time.monotonic()))


def _host_name(given: str | None) -> str:
    return given or os.environ.get("NODE_NAME") or socket.gethostname()


def _seconds(text: str, flag: str, most_days: int = 1) -> float:
    try:
        seconds = parse_duration(text).total_seconds()
    except ValueError as error:
        raise Refusal(f"{flag}: {error}.") from None
    if not 0.1 <= seconds <= most_days * DAY:
        raise Refusal(f"{flag}: choose a time from 0.1s to {most_days}d.")
    return seconds
