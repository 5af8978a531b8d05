"""Kernel logs: syslog, the journal and dmesg, in the envelopes that collectors add."""

import re
from datetime import UTC, datetime
from pathlib import PurePath

import msgspec
import polars as pl

from gpuledger.ingest.impossible_times import credible_span
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.io.follow import unread
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.kernel import wrappers
from gpuledger.ingest.sources.kernel.dating import dated, dated_from_boot, day_in
from gpuledger.ingest.sources.kernel.records import records_in
from gpuledger.ingest.sources.kernel.scan import CONTEXT_LINES, Scan
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.kernel import KERNEL_EDGES, KERNEL_LINES

# A message of several lines may have been cut off where reading stopped.
LINES_LANDED_AGAIN = 5
_SNIFFED = 16 * 1024
_SYSTEM_LOG_NAME = re.compile(r"syslog|messages|kern")
# The usual forms, which need no full reading to be recognised.
_PLAIN_SYSLOG = re.compile(
    r"(?:\d{4}-\d\d-\d\dT|[A-Z][a-z]{2} +\d\d? )\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)? "
    r"(?!localhost)[A-Za-z][\w.-]* [^ :]+: ",
    re.ASCII,
)
_SAYS_EMPTY = re.compile(
    r'\s*(?:-- .* --\s*)*|\s*\{\s*"dmesg": *\[\s*\]\s*\}\s*|(?s:.*"streams",\s*"result": *\[\s*\].*)'
)
_HOW_TO_SAVE = "Save one with `journalctl _TRANSPORT=kernel -o json` or `dmesg --time-format iso`."
_kind = pl.col("kind")
_HAS_APPLICATION_STAMP = pl.col("stamp").str.contains(",").fill_null(False)
_IS_LOG_LINE = (
    pl.any_horizontal("is_kernel", "is_fabric_manager")
    | (pl.col("is_program") & ~pl.col("is_broken") & pl.col("host").is_not_null() & ~_HAS_APPLICATION_STAMP)
    | (_kind.is_not_null() & ~pl.col("is_broken"))
    | pl.col("body").str.contains("^NVRM: |^ssh: ")
)


class Log(msgspec.Struct):
    """Where reading stopped."""

    log_id: str
    lines: int = 0
    has_kernel_lines: bool = False
    # Where headings say what the lines below them are about, reading cannot start in the middle.
    has_headings: bool = True


def recognises(file: InputFile) -> bool:
    head = file.head()
    if "nvidia-bug-report" in head[:4096]:
        return True
    if wrappers.is_document(head):
        return bool(re.search(r'"dmesg"|"resultType": *"streams"|"__REALTIME_TIMESTAMP"|NVRM: ', head))
    lines = [line for line in head.split("\n") if line.strip(" -\t")][:200]
    if sum(bool(_PLAIN_SYSLOG.match(line)) for line in lines) * 4 > len(lines):
        return True
    texts = pl.DataFrame({"text": lines}, {"text": pl.String})
    records = records_in([texts.with_columns(line=pl.int_range(pl.len()), heading=pl.lit(None, pl.String))])
    # Job output can quote a few kernel lines.
    return records is not None and records.filter(_IS_LOG_LINE).height * 4 > len(lines)


def read(file: InputFile, landing: Landing) -> None:
    head = file.head()
    if _SAYS_EMPTY.fullmatch(head[:4096]) and len(head) < 4096:
        landing.notice("It holds no log lines, so it shows nothing about any host.")
        return
    text = head[:_SNIFFED].replace("\0", "")
    if head.startswith("LPKSHHRH") or len(re.findall("[\x01-\x08\ufffd]", text)) > len(text) / 10 + 8:
        raise Refusal(f"It is binary, not a kernel log. {_HOW_TO_SAVE}")
    if not landing.has_grown:
        landing.notice("Nothing new since it was last read.")
        return
    position = landing.load.position if landing.bytes_read else None
    log = msgspec.json.decode(position, type=Log) if position else Log(f"{landing.load.load_id:016x}")
    start_line = log.lines
    if wrappers.is_document(head):
        scan = Scan(wrappers.document_as_lines(file), start_line)
    else:
        bytes_read = 0 if log.has_headings else landing.bytes_read
        rest, lines_before = unread(file, bytes_read, start_line, CONTEXT_LINES)
        scan = Scan(rest.blocks(), start_line, lines_before)
    records = records_in(scan.batches())
    if records is None or not (start_line or records.select(_IS_LOG_LINE.any()).item()):
        raise Refusal(
            f"It is not a kernel log: no line looks like syslog, the journal or dmesg. {_HOW_TO_SAVE}"
        )

    if re.search(r" slurmctld(?:\[\d+\])?: ", head):
        landing.notice("It also holds slurmctld's lines. Load those with `gpuledger ingest slurmctld`.")
    log.has_kernel_lines |= bool(
        records["is_kernel"].any() or _SYSTEM_LOG_NAME.search(PurePath(file.name).name)
    )
    log.lines, log.has_headings = scan.lines, scan.has_headings
    landing.load.position = msgspec.json.encode(log).decode()
    landing.records_read = scan.lines - start_line
    records = _placed(records, file, head, landing).with_columns(
        log_id=pl.lit(log.log_id),
        is_unfinished=(pl.col("line") == scan.lines) & scan.ends_unfinished,
    )
    _land_lines(records, start_line, landing)
    _land_coverage(records, log, landing)


def _placed(records: pl.DataFrame, file: InputFile, head: str, landing: Landing) -> pl.DataFrame:
    """Gives each record its host and time, from the line, a bug report's header, the options or the file."""
    told, written_by = landing.options, file.modified_at
    # Words such as "EDAC MC1:" look like a host and a program, until the body is known to be the kernel's.
    host: pl.Expr = pl.when(
        ~(pl.col("is_program") & _kind.is_in(["edac", "hang", "segfault"]).fill_null(False))
    ).then("host")
    if "nvidia-bug-report" in head[:4096]:
        if uname := re.search(r"^uname: \S+ (\S+)", head, re.MULTILINE):
            host = pl.lit(uname[1])
        written_by = _report_date(head) or written_by
    records = records.with_columns(named_host=host, host=pl.coalesce(host, pl.lit(told.host, pl.String)))

    records = dated(records, landing.zone, told.year, written_by)
    if wrong := records["has_wrong_clock"].arg_true().to_list():
        landing.notice(
            f"A host's clock was wrong for a while from line {records['line'][wrong[0]]} on, as it can be "
            "after a boot. Those lines are not dated."
        )
    if not told.year and written_by and records["is_yearless"].any():
        landing.notice(
            "The stamps have no year, so it was taken from the file's date. Pass --year if that is wrong."
        )
    if not told.boot_time:
        return records
    waiting = records.filter(pl.col("occurred_at").is_null(), pl.col("uptime_s").is_not_null())
    if waiting["host"].n_unique() > 1:
        raise Refusal(
            "It holds the uptimes of several hosts, and --boot-time fits only one. Split it by host."
        )
    return dated_from_boot(records, told.boot_time)


def _report_date(head: str) -> datetime | None:
    line = re.search(r"^Date: (.{1,100})", head, re.MULTILINE)
    year, month, day, _ = day_in(re.sub(r"\d+:\d\d:\d\d", "@", line[1])) if line else (None,) * 4
    if not year or not 1970 < year < 2200:
        return None
    try:
        return datetime(year, month or 0, day or 0, tzinfo=UTC)
    except ValueError:
        return datetime(year, 12, 30, tzinfo=UTC)


def _land_lines(records: pl.DataFrame, start_line: int, landing: Landing) -> None:
    is_new = pl.col("line") > start_line
    unfinished = pl.col("is_unfinished")
    for number, text in records.filter(is_new, _kind == "unreadable", ~unfinished)[
        "line", "body"
    ].iter_rows():
        landing.reject(number, "The record is cut off or garbled.", text)
    # Only a line end shows that a serial number or a version is whole.
    may_be_cut = pl.col("message").str.contains(r"Serial Number|Module.{0,20}[0-9]$")
    lines = records.filter(
        pl.col("line") > start_line - LINES_LANDED_AGAIN, _kind != "unreadable", ~(unfinished & may_be_cut)
    ).with_columns(
        unread_time=pl.when(pl.col("occurred_at").is_null()).then("stamp"),
        pci=pl.when(_kind == "gpu_serial")
        .then(pl.coalesce("pci", pl.when(_kind == "gpu_uuid").then("pci").forward_fill().over("host")))
        .otherwise("pci"),
    )
    is_counted = (is_new & ~_kind.is_in(["gpu_uuid", "gpu_serial"])).fill_null(False)
    lines = lines.select(*KERNEL_LINES.fields, "line")
    events = lines.filter(is_counted)
    landing.add(KERNEL_LINES, events)
    landing.add(KERNEL_LINES, lines.filter(~is_counted), counted=False)

    events = events.filter(pl.col("echo") == 0) if (events["echo"] == 0).any() else events
    if undated := events["occurred_at"].null_count():
        landing.notice(
            f"Events kept with no date: {undated:,}. Pass --boot-time for uptime stamps, "
            "or --year for stamps with no year."
        )
    if hostless := events["host"].null_count():
        landing.notice(f"Events kept with no host: {hostless:,}. Pass --host to count them against one.")
    quotes = records.filter(is_new, _kind.is_null(), pl.col("body").str.contains(r"NVRM: Xid \(|SXid \(PCI"))
    if quotes.height:
        landing.notice(
            f"Left out, as they only quote an Xid: {quotes.height:,} lines from line {quotes['line'][0]} on."
        )
    if unreached := records.filter(pl.col("body").str.starts_with("ssh: "))["host"].drop_nulls().n_unique():
        landing.notice(f"Hosts that ssh could not reach, and that this log does not cover: {unreached:,}.")


def _land_coverage(records: pl.DataFrame, log: Log, landing: Landing) -> None:
    if not log.has_kernel_lines:
        landing.notice(
            "No line is stamped as the kernel's, so this log does not show that a host was free of faults."
        )
        return
    moment = pl.col("occurred_at")
    is_witness = pl.col("is_kernel") | (pl.col("is_program") & ~pl.col("is_dmesg"))
    witnesses = records.filter(is_witness, pl.col("host").is_not_null())
    if not (span := credible_span(witnesses["occurred_at"], landing.records_read, landing.options.now)):
        return
    hosts = witnesses.filter(moment.is_between(*span)).group_by("log_id", "host", "named_host")
    edges = pl.concat(
        [hosts.agg(seen_at=moment.min(), is_last=False), hosts.agg(seen_at=moment.max(), is_last=True)]
    )
    # A healthy host's log with one garbled line was still read.
    landing.add(KERNEL_EDGES, edges, counted=bool(landing.rejects) and not landing.rows_kept)
