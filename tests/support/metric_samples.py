"""Made-up samples, and the forms in which they are saved and served."""

import json
from collections import defaultdict
from contextlib import contextmanager

from gpuledger.ingest.batch import Batch
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.storage import connect
from tests.support import T0

START = int(T0.timestamp())
# Everything that is derived from metrics, less the name of the file that it came from.
DERIVED = (
    "select cluster, host, kind, code, occurred_at, not_before, cleared_at, gpu_uuid, message from events",
    "select cluster, host, subject, started_at, ended_at from coverage",
    "select cluster, host, gpus, model from hosts",
    "select cluster, host, started_at, ended_at from outages",
    "select cluster, host, requested_at, drained_at, returned_at from drains",
    "from metrics_collected",
    "select * exclude (first_at, last_at) from telemetry",
)


def series(name, values, start=0, step=1, **labels):
    """A sample every `step` minutes from minute `start`. None is a missed one."""
    return [
        ({"__name__": name, **labels}, value, START + (start + number * step) * 60)
        for number, value in enumerate(values)
        if value is not None
    ]


def dcgm(field, host, values, gpu=0, **labels):
    identity = {"Hostname": host, "gpu": str(gpu), "UUID": f"GPU-{host}-{gpu}", "modelName": "NVIDIA H100"}
    return series(f"DCGM_FI_DEV_{field}", values, **identity | labels)


def condition(node, kind, statuses):
    """`statuses` has a letter a minute: t(rue), f(alse), u(nknown), or a space for no sample."""
    return [
        sample
        for status in ("true", "false", "unknown")
        for sample in series(
            "kube_node_status_condition",
            [None if letter == " " else int(letter == status[0]) for letter in statuses],
            node=node,
            condition=kind,
            status=status,
        )
    ]


def openmetrics(samples):
    lines = []
    for labels, value, second in samples:
        pairs = ",".join(f"{name}={json.dumps(text)}" for name, text in labels.items() if name != "__name__")
        lines.append(f"{labels['__name__']}{{{pairs}}} {value} {second}\n")
    return "".join(lines) + "# EOF\n"


def reply(samples, **options):
    values = defaultdict(list)
    for labels, value, second in samples:
        values[tuple(labels.items())].append([second, str(value)])
    result = [{"metric": dict(labels), "values": pairs} for labels, pairs in values.items()]
    body = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    return json.dumps(body, **{"separators": (",", ":"), **options})


def derived(site):
    with site.open() as ledger:
        return [sorted((tuple(row.values()) for row in ledger.rows(sql)), key=repr) for sql in DERIVED]


@contextmanager
def scratch_batch():
    """Lands in memory and derives nothing."""
    with connect() as connection:
        schema.bring_up_to_date(connection)
        yield Batch(connection)


def landed(batch, sql):
    batch.merge()
    return batch.connection.sql(sql).fetchall()


def small_fleet():
    """Three hours with an Xid, a counter reset, a gap, a lost GPU, a reboot, an outage and a drain."""
    warmth = [50 + minute * 7 % 23 for minute in range(180)]
    gapped = [None if 100 <= minute < 130 else value for minute, value in enumerate(warmth)]
    return [
        *dcgm("XID_ERRORS", "gpu01", [0] * 40 + [79] * 30 + [0] * 50 + [31] + [0] * 59),
        *dcgm("GPU_TEMP", "gpu01", warmth, DCGM_FI_DRIVER_VERSION="550.1"),
        *dcgm("ECC_SBE_VOL_TOTAL", "gpu01", [3] * 20 + [4, 6, 6] + [9] * 47 + [0] * 110),
        *dcgm("GPU_TEMP", "gpu02", gapped),
        *dcgm("GPU_TEMP", "gpu02", gapped[:60], gpu=1),
        *series("node_boot_time_seconds", [START - 9000] * 70 + [START + 4170] * 110, instance="gpu01:9100"),
        *condition("gpu01", "Ready", "t" * 60 + "u" * 10 + "t" * 110),
        *series("kube_node_spec_unschedulable", [0] * 45 + [1] * 30 + [0] * 105, node="gpu01"),
        *gpu_pod("gpu01", "train-0", 55),
    ]


def gpu_pod(node, pod, minutes, start=0):
    labels = {"namespace": "ml", "pod": pod, "container": "main", "resource": "nvidia_com_gpu"}
    return series("kube_pod_container_resource_requests", [8] * minutes, start, node=node, **labels)
