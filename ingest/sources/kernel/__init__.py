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
from gpuledger.ingest.sources.kernel.bodies import CONTEXT_KINDS
from gpuledger.ingest.sources.kernel.dating import dated, dated_from_boot, day_in
from gpuledger.ingest.sources.kernel.records import records_in
from gpuledger.ingest.sources.kernel.scan import CONTEXT_LINES, Scan
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.kernel import KERNEL_EDGES, KERNEL_LINES
from gpuledger.models.rules.kernel_lines import shapes_version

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
_KINDS_FROM_PROGRAMS = ("sxid", "link_down", "shutdown", "shared_storage_lost", "boot", "unreadable")
_kind = pl.col("kind")
_HAS_APPLICATION_STAMP = pl.col("stamp").str.contains(",").fill_null(False)
UNREAD_TIME = pl.when(pl.col("occurred_at").is_null()).then("stamp").alias("unread_time")
# Words such as "EDAC MC1:" look like a host and a program, until the body is known to be the kernel's.
_IS_MISREAD = pl.col("is_program") & _kind.is_not_null() & ~_kind.is_in(_KINDS_FROM_PROGRAMS)
NAMED_HOST = pl.when(~_IS_MISREAD).then("host")
_REMARKABLE = [
    (_kind.is_null() & pl.col("body").str.contains(r"NVRM: Xid \(|SXid \(PCI")).alias("is_quote"),
    pl.col("body").str.starts_with("ssh: ").alias("is_unreached"),
]
_IS_LOG_LINE = (
    pl.any_horizontal("is_kernel", "is_fabric_manager")
    | (pl.col("is_program") & ~pl.col("is_broken") & pl.col("host").is_not_null() & ~_HAS_APPLICATION_STAMP)
    # Any program may print "BUG: ".
    | (_kind.is_not_null() & (_kind != "kernel_error") & ~pl.col("is_broken"))
    | pl.col("body").str.contains("^NVRM: |^ssh: ")
)


class Log(msgspec.Struct):
    """Where reading stopped."""

    log_id: str
    lines: int = 0
    has_kernel_lines: bool = False
    # Where headings say what the lines below them are about, reading cannot start in the middle.
    has_headings: bool = True
    shapes_version: str = ""


def recognises(file: InputFile) -> bool:
    from gpuledger.ingest.sources.job_logs import is_named_for_a_job

    head = file.head().replace("\N{NO-BREAK SPACE}", " ")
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
    if records is None or len(records := records.filter(_IS_LOG_LINE)) * 4 <= len(lines):
        return False
    # Megatron and DeepSpeed also begin their lines with a time in brackets.
    is_dmesgs = ~pl.col("stamp").str.contains(r"^\d{4}-\d\d-\d\d ").fill_null(False)
    is_dmesgs &= not is_named_for_a_job(file)
    return not records.filter(is_dmesgs | _kind.is_not_null() | ~pl.col("is_dmesg")).is_empty()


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
    if records is None or not (
        start_line or records["is_kernel"].any() or records.select(_IS_LOG_LINE.any()).item()
    ):
        raise Refusal(
            f"It is not a kernel log: no line looks like syslog, the journal or dmesg. {_HOW_TO_SAVE}"
        )

    if re.search(r" slurmctld(?:\[\d+\])?: ", head):
        landing.notice("It also holds slurmctld's lines. Load those with `gpuledger ingest slurmctld`.")
    log.has_kernel_lines |= bool(
        records["is_kernel"].any() or _SYSTEM_LOG_NAME.search(PurePath(file.name).name)
    )
    log.lines, log.has_headings, log.shapes_version = scan.lines, scan.has_headings, shapes_version()
    landing.load.position = msgspec.json.encode(log).decode()
    landing.records_read = scan.lines - start_line
    records = _placed(records, file, head, start_line, landing).with_columns(
        log_id=pl.lit(log.log_id),
        is_unfinished=(pl.col("line") == scan.lines) & scan.ends_unfinished,
    )
    _land_lines(records, start_line, landing)
    _land_coverage(records, log, landing)


def _placed(
    records: pl.DataFrame, file: InputFile, head: str, start_line: int, landing: Landing
) -> pl.DataFrame:
    """Gives each record its host and time, from the line, a bug report's header, the options or the file."""
    options, written_by = landing.options, file.modified_at
    host: pl.Expr = NAMED_HOST
    if "nvidia-bug-report" in head[:4096]:
        if uname := re.search(r"^uname: \S+ (\S+)", head, re.MULTILINE):
            host = pl.lit(uname[1])
        written_by = _report_date(head) or written_by
    records = records.with_columns(named_host=host, host=pl.coalesce(host, pl.lit(options.host, pl.String)))

    year = options.year or _year_since_grown(records, start_line, landing)
    records = dated(records, landing.zone, year, written_by)
    if len(wrong := records["line"].filter(records["has_wrong_clock"])):
        landing.notice(
            f"A host's clock was wrong for a while from line {wrong[0]} on, as it can be "
            "after a boot. Those lines are not dated."
        )
    if not year and written_by and records["is_yearless"].any():
        landing.notice(
            "The stamps have no year, so it was taken from the file's date. Pass --year if that is wrong."
        )
    if not options.boot_time:
        return records
    waiting = records.filter(pl.col("occurred_at").is_null(), pl.col("uptime_s").is_not_null())
    if waiting["host"].n_unique() > 1:
        raise Refusal(
            "It holds the uptimes of several hosts, and --boot-time fits only one. Split it by host."
        )
    return dated_from_boot(records, options.boot_time)


def _year_since_grown(records: pl.DataFrame, start_line: int, landing: Landing) -> int | None:
    """The year of the last line, where --year gave that of an earlier one."""
    if not (year := landing.load.given_options.get("year")):
        return None
    replaced = (
        msgspec.json.decode(each.position, type=Log) for each in landing.reload.replaced if each.position
    )
    known_line = start_line or max((log.lines for log in replaced), default=0)
    earlier = dated(records, landing.zone, year, None).filter("is_yearless", pl.col("line") <= known_line)
    year += year - earlier["year"][-1] if len(earlier) else 0
    landing.load.set_option("year", year)
    return int(year)


def _report_date(head: str) -> datetime | None:
    line = re.search(r"^Date: (.{1,100})", head, re.MULTILINE)
    year, month, day, _ = day_in(re.sub(r"\d+:\d\d:\d\d", "@", line[1])) if line else (None,) * 4
    if not year or not 1970 < year < 2200:
        return None
    try:
        return datetime(year, month or 0, day or 0, tzinfo=UTC)
    except ValueError:
        return datetime(year, 12, 30, tzinfo=UTC)


def with_slots_of_serials(lines: pl.DataFrame) -> pl.DataFrame:
    """A board's serial number follows the line that names its GPU."""
    if not (is_serial := lines["kind"] == "gpu_serial").any():
        return lines
    of_uuid = pl.when(_kind == "gpu_uuid").then("pci").forward_fill().over("host")
    return lines.with_columns(pci=pl.when(is_serial).then(pl.coalesce("pci", of_uuid)).otherwise("pci"))


def _land_lines(records: pl.DataFrame, start_line: int, landing: Landing) -> None:
    is_new = records["line"] > start_line
    is_unreadable = records["kind"] == "unreadable"
    for number, text in (
        records["line", "body"].filter(is_new & is_unreadable & ~records["is_unfinished"]).rows()
    ):
        landing.reject(number, "The record is cut off or garbled.", text)
    lines = records.filter((records["line"] > start_line - LINES_LANDED_AGAIN) & ~is_unreadable)
    if lines["is_unfinished"].any():
        # Only a line end shows that a serial number or a version is whole.
        may_be_cut = pl.col("message").str.contains(r"Serial Number|Module.{0,20}[0-9]$")
        lines = lines.filter(~(pl.col("is_unfinished") & may_be_cut))
    lines = with_slots_of_serials(lines)
    is_counted = (lines["line"] > start_line) & ~lines["kind"].is_in(CONTEXT_KINDS)
    lines = lines.with_columns(UNREAD_TIME)[[*KERNEL_LINES.fields, "line"]]
    events = lines if is_counted.all() else lines.filter(is_counted)
    landing.add(KERNEL_LINES, events)
    if len(events) < len(lines):
        landing.add(KERNEL_LINES, lines.filter(~is_counted), counted=False)

    is_first_hand = events["echo"] == 0
    events = events.filter(is_first_hand) if is_first_hand.any() and not is_first_hand.all() else events
    if undated := events["occurred_at"].null_count():
        landing.notice(
            f"Events kept with no date: {undated:,}. Pass --boot-time for uptime stamps, "
            "or --year for stamps with no year."
        )
    if hostless := events["host"].null_count():
        landing.notice(f"Events kept with no host: {hostless:,}. Pass --host to count them against one.")
    is_quote, is_unreached = records.select(_REMARKABLE)
    if len(quotes := records["line"].filter(is_new & is_quote)):
        landing.notice(
            f"Left out, as they only quote an Xid: {len(quotes):,} lines from line {quotes[0]} on."
        )
    if unreached := {*records["host"].filter(is_unreached)} - {None}:
        landing.notice(
            f"Hosts that ssh could not reach, and that this log does not cover: {len(unreached):,}."
        )


def _land_coverage(records: pl.DataFrame, log: Log, landing: Landing) -> None:
    if not log.has_kernel_lines:
        landing.notice(
            "No line is stamped as the kernel's, so this log does not show that a host was free of faults."
        )
        return
    is_witness = records["is_kernel"] | (records["is_program"] & ~records["is_dmesg"])
    witnesses = records["log_id", "host", "named_host", "occurred_at"].filter(
        is_witness & records["host"].is_not_null()
    )
    if not (span := credible_span(witnesses["occurred_at"], log.lines, landing.options.now)):
        return
    moment = pl.col("occurred_at")
    witnesses = witnesses.filter(moment.is_between(*span))
    hosts = witnesses.group_by("log_id", "host", "named_host").agg(first=moment.min(), last=moment.max())
    edges = pl.concat(
        hosts.select("log_id", "host", "named_host", seen_at=edge, is_last=edge == "last")
        for edge in ("first", "last")
    )
    # A healthy host's log with one garbled line was still read.
    landing.add(KERNEL_EDGES, edges, counted=bool(landing.rejects) and not landing.rows_kept)
