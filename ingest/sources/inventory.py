"""Inventories: `host` and any of `gpus,model,rack,pool,in_service_from,in_service_to`."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.spreadsheet.cells import Times, facts_by_host, text_of
from gpuledger.ingest.sources.spreadsheet.layout import CLUSTER_NAMES, HOST_NAMES, Layout, fold
from gpuledger.ingest.sources.spreadsheet.rows import Row, find_header
from gpuledger.ingest.sources.spreadsheet.text import head_lines, read_table
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.inventory import INVENTORY_CELLS

LAYOUT = Layout(
    "an inventory",
    {
        "host": f"{HOST_NAMES}, name",
        "gpus": "gpu count, num gpus, number of gpus, no of gpus, ngpus, gpus per node, gpu qty, "
        "accelerators",
        "model": "gpu model, gpu type, gpu name, gpu product, accelerator",
        "rack": "rack id, rack name, cabinet",
        "pool": "node pool, partition, queue, group",
        "in_service_from": "in service since, in service date, commissioned, commissioned at, installed, "
        "installed at, install date, deployed, service start",
        "in_service_to": "in service until, decommissioned, decommissioned at, retired, retired at, "
        "service end",
        "cluster": CLUSTER_NAMES,
    },
    required=[["host"]],
    lookalikes={
        ("jobid",): "sacct",
        ("timestart",): "slurm-events",
        ("start", "end", "cause"): "outages",
        ("start", "end", "reason"): "outages",
        ("time", "result"): "checks",
    },
)
_GPU_COUNT = re.compile(r"(\d{1,4})(?:[.,]00?)? ?(?:gpus?|[x×](?: ?[a-z].*)?)?", re.IGNORECASE)
_NO_END = re.compile(r"9999|^(?:present|ongoing|active|current|open)$", re.IGNORECASE)


def recognises(file: InputFile) -> bool:
    header = find_header(head_lines(file), LAYOUT, {})
    if "host" not in header.places or header.is_prose or LAYOUT.lookalike(header.headings):
        return False
    if fold(header.headings[header.places["host"][0]]) == "name":
        # Names of what? Only --map or the kind given outright can say.
        return False
    is_bare_list = header.index == 0 and len(header.headings) == 1
    return is_bare_list or bool(header.places.keys() - {"host", "cluster"})


def read(file: InputFile, landing: Landing) -> None:
    rows = read_table(file, LAYOUT, landing)
    times = Times(rows, ("in_service_from", "in_service_to"), landing)
    observed_at = file.modified_at or datetime.now(UTC)
    hosts = _one_per_host(facts_by_host(rows, landing, lambda row: {"values": _values(row, times)}))
    cells = [
        {name: host[name] for name in ("cluster", "host", "line")}
        | {"field": field, "value": value, "observed_at": observed_at}
        for host in hosts
        for field, value in {"host": None, **host["values"]}.items()
    ]
    landing.add(INVENTORY_CELLS, cells, counted=False)
    landing.rows_kept += len(hosts)


def _values(row: Row, times: Times) -> dict[str, str | None]:
    since = times.read(row, "in_service_from")
    until = None if _NO_END.search(row.cells.get("in_service_to", "")) else times.read(row, "in_service_to")
    if since and until and until < since:
        raise ValueError("its service ends before it starts")
    values = {
        **{field: text_of(row, field) for field in ("model", "rack")},
        # sinfo stars the default partition.
        "pool": (text_of(row, "pool") or "").removesuffix("*") or None,
        "gpus": _gpu_count(text_of(row, "gpus")),
        "in_service_from": since.isoformat() if since else None,
        "in_service_to": until.isoformat() if until else None,
    }
    return {field: value for field, value in values.items() if field in row.cells}


def _gpu_count(text: str | None) -> str | None:
    if text is None:
        return None
    if match := _GPU_COUNT.fullmatch(text):
        return str(int(match[1]))
    raise ValueError(f"gpus: {text[:40]!r} is not a whole number")


def _one_per_host(facts: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """A host that is listed once for each of its pools is one host."""
    hosts: dict[tuple[str | None, str], dict[str, Any]] = {}
    for fact in facts:
        first = hosts.setdefault((fact["cluster"], fact["host"].lower()), fact)
        merged = dict(first["values"])
        for field, value in fact["values"].items():
            known = {each for each in (merged.get(field), value) if each is not None}
            if len(known) > 1 and field != "pool":
                raise Refusal(
                    f"Lines {first['line']} and {fact['line']} disagree about {field} of {fact['host']}. "
                    "Keep one row for each host."
                )
            merged[field] = min(known, default=None)
        first["values"] = merged
    return list(hosts.values())
