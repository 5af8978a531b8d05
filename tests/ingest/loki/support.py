"""Made-up lines, in the forms that each shipper's documentation or source gives."""

import json
from datetime import UTC, datetime, timedelta

from gpuledger.app.pipeline.servers import land_loki
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.settings import Settings
from tests.ingest.loki.stand_in import SECOND, Line
from tests.support import T0, at

XID = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
CHATTER = "cni0: port 3(veth1a2b) entered forwarding state"


def ns(minutes=0, seconds=0):
    return int(T0.timestamp()) * SECOND + round((minutes * 60 + seconds) * 10**6) * 1000


def uptime_us(moment):
    return moment // 1000 - 1_760_000_000 * 10**6


def journal(moment, host, text, unit):
    fields = {"MESSAGE": text, "_HOSTNAME": host, "_BOOT_ID": "b1"}
    if unit:
        return fields | {
            "_TRANSPORT": "stdout",
            "_SYSTEMD_UNIT": f"{unit}.service",
            "SYSLOG_IDENTIFIER": unit,
        }
    kernel = {"_TRANSPORT": "kernel", "SYSLOG_IDENTIFIER": "kernel"}
    return fields | kernel | {"_SOURCE_MONOTONIC_TIMESTAMP": str(uptime_us(moment))}


def compact(fields):
    """As Go writes JSON."""
    return json.dumps(fields, separators=(",", ":")).replace("<", "\\u003c").replace(">", "\\u003e")


def syslog(moment, host, text, unit, stamp="%b %e %H:%M:%S", hours_east=0):
    local = datetime.fromtimestamp(moment / SECOND, UTC) + timedelta(hours=hours_east)
    tag = f"{unit}[7]:" if unit else f"kernel: [{uptime_us(moment) / 1e6:12.6f}]"
    return f"{local:{stamp}} {host} {tag} {text}"


def unit_label(unit):
    return {"unit": f"{unit}.service"} if unit else {}


# Each gives the labels, text and structured metadata of (moment, host, text, unit).
SHIPPERS = {
    "promtail-journal": lambda _, host, text, unit: (
        {"job": "systemd-journal", "host": host, **unit_label(unit)},
        text,
    ),
    "promtail-json": lambda *line: ({"job": "systemd-journal"}, compact(journal(*line))),
    "promtail-file": lambda *line: (
        {"job": "varlogs", "filename": "/var/log/syslog"},
        syslog(*line, hours_east=5.5),
    ),
    "promtail-relay": lambda *line: (
        {"job": "syslog", "host": "relay"},
        syslog(*line, stamp="%Y-%m-%dT%H:%M:%S.%f+00:00"),
    ),
    "promtail-packed": lambda _, host, text, unit: (
        {"job": "node/journal", **unit_label(unit)},
        compact({"hostname": host, "transport": "stdout" if unit else "kernel", "_entry": text}),
    ),
    "alloy-kubernetes": lambda _, host, text, unit: (
        {"job": "integrations/kubernetes/journal", "instance": host, "cluster": "one", **unit_label(unit)},
        text,
        {"detected_level": "error" if "fallen" in text else "unknown"},
    ),
    "alloy-metadata": lambda _, host, text, unit: (
        {"job": "loki.source.journal.read"},
        text,
        {"node": host, "transport": "stdout" if unit else "kernel"},
    ),
    "fluent-bit": lambda *line: ({"job": "fluent-bit"}, compact(journal(*line))),
    "fluent-bit-stripped": lambda *line: (
        {"job": "fluent-bit"},
        compact({key.lstrip("_").lower(): value for key, value in journal(*line).items()}),
    ),
    "fluent-bit-pairs": lambda *line: (
        {"job": "journal"},
        " ".join(f"{key}={json.dumps(value)}" for key, value in journal(*line).items()),
    ),
    "fluent-bit-tail": lambda *line: ({"job": "syslog"}, compact({"log": syslog(*line)})),
    "vector": lambda *line: (
        {"source": "journald"},
        compact(
            {
                {"MESSAGE": "message", "_HOSTNAME": "host"}.get(key, key): v
                for key, v in journal(*line).items()
            }
            | {"__REALTIME_TIMESTAMP": str(line[0] // 1000)}
        ),
    ),
    "otel-journald": lambda *line: ({"service_name": "unknown_service"}, compact(journal(*line))),
    "otel-attributes": lambda _, host, text, unit: (
        {"service_name": "journald"},
        text,
        {"k8s_node_name": host, "key_TRANSPORT": "stdout" if unit else "kernel"},
    ),
}


def line(minutes, host="gpu01", text=XID, unit=None, shipper="promtail-json", seconds=0):
    moment = ns(minutes, seconds)
    return Line(moment, *SHIPPERS[shipper](moment, host, text, unit))


def alive(host, first, last, shipper="promtail-json", every=4):
    """A kernel line at the first minute, then a program's."""
    beats = [line(minute, host, "Syncing", "kubelet", shipper) for minute in range(first, last + 1, every)]
    return [line(first, host, CHATTER, None, shipper), *beats]


def land(batch, loki, minute=120, entry=None, selector=None, **options):
    settings = Settings(loki=[{"url": loki.url, **entry}] if entry else [])
    [landing] = land_loki(
        batch, [loki.url], settings, ReadOptions(now=at(minutes=minute), **options), selector
    )
    return landing


def collect(batch, *arguments, **options):
    landing = land(batch, *arguments, **options)
    batch.merge()
    return landing


def events(batch):
    """The host, kind and minute of each landed line."""
    return batch.connection.sql(
        f"""select host, kind, floor((epoch(occurred_at) - {T0.timestamp()}) / 60) from landed.kernel_lines
        order by occurred_at, host"""
    ).fetchall()


def covered(batch, subject="kernel"):
    """The host, first and last minute of each landed span."""
    first, last = (f"(epoch({edge}_at) - {T0.timestamp()}) / 60" for edge in ("started", "ended"))
    query = f"select host, {first}, {last} from landed.coverage where subject = ? order by all"
    return batch.connection.sql(query, params=[subject]).fetchall()
