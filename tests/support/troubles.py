"""Facts about troubled hosts, for `Site.land`, and the kernel log of one."""

from datetime import UTC, datetime, timedelta

from gpuledger.models.ledger.tables.common import (
    ATTEMPTS,
    COVERAGE,
    EVENTS,
    HOST_FACTS,
    NODE_CHANGES,
    NODE_RECORDS,
)

PCI = "0000:3b:00"


def ago(**length):
    return datetime.now(UTC).replace(microsecond=0) - timedelta(**length)


def fleet(names, **more):
    return [(HOST_FACTS, {"host": name, "origin": "inventory", "gpus": 8, **more}) for name in names]


def numbered(count, prefix="gpu"):
    return [f"{prefix}{number:02}" for number in range(1, count + 1)]


def watched(since, until, *subjects):
    spans = ({"subject": subject, "started_at": since, "ended_at": until} for subject in subjects)
    return [(COVERAGE, span) for span in spans]


def event(host, moment, kind="xid", code=79, **more):
    row = {
        "host": host,
        "origin": "kernel",
        "occurred_at": moment,
        "kind": kind,
        "repeats": 1,
        "message": kind,
    }
    return EVENTS, row | ({"code": code, "pci": PCI} if kind == "xid" else {}) | more


def boot(host, moment):
    return event(host, moment, "boot")


def lost_gpu(host, *moments, **more):
    """Each time, a reboot half an hour later mends it."""
    return [
        fact
        for moment in moments
        for fact in (event(host, moment, **more), boot(host, moment + timedelta(minutes=30)))
    ]


def outage(host, start, end, reason="Not responding", **more):
    row = {"host": host, "origin": "slurm", "started_at": start, "ended_at": end, "state": "down"}
    return NODE_RECORDS, {**row, "reason": reason, **more}


def change(host, moment, state, reason=None):
    row = {"host": host, "origin": "slurm", "occurred_at": moment, "state": state, "reason": reason}
    return NODE_CHANGES, row


def job(job_id, hosts, start, end=None, state=None, **more):
    row = {
        "scheduler": "slurm",
        "job_id": job_id,
        "submitted_at": start,
        "started_at": start,
        "ended_at": end,
    }
    state = state or ("COMPLETED" if end else "RUNNING")
    return ATTEMPTS, {**row, "state": state, "hosts": hosts, "gpus": 8 * len(hosts), "user": "alice", **more}


def lost_line(host, moment):
    return f"{moment.isoformat()} {host} kernel: NVRM: Xid (PCI:{PCI}): 79, GPU has fallen off the bus.\n"


def boot_line(host, moment):
    return f"{moment.isoformat()} {host} kernel: Linux version 6.8.0-50-generic (builder@build01) #51 SMP\n"


def log_of_lost_gpus(host, *moments):
    """The same as `lost_gpu`, as syslog has it."""
    return "".join(lost_line(host, each) + boot_line(host, each + timedelta(minutes=30)) for each in moments)
