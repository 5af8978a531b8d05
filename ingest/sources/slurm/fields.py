"""Slurm's spellings of times, durations, resources and host lists, read a column at a time."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache
from math import inf

import polars as pl

from gpuledger.ingest.impossible_times import first_fault, time_faults
from gpuledger.ingest.landing import Landing
from gpuledger.models.errors import Refusal
from gpuledger.models.fleet import hostlist
from gpuledger.models.ledger.frames import UTC_TIME
from gpuledger.models.limits import MAX_HOSTS_IN_LISTS, MAX_TABLE_ROWS
from gpuledger.models.text.times import AmbiguousDate, date_order_of, parse_time

NO_TIME = ["unknown", "none", "0", "n/a"]
NO_HOSTS = ["none assigned", "none", "(null)"]
_RELATIVE = re.compile(r"(?:[a-z]+ |\d\d? [a-z]{3} )?\d\d:\d\d(?::\d\d)?|\d\d? [a-z]{3} \d{4}", re.IGNORECASE)
_SECONDS = re.compile(r"\d:\d\d:\d\d|\d{6}|^\d{5}[.,]\d")
_EPOCH_RANGE = (10**8, 7 * 10**9)
# A day before the epoch, which is how a zero reads west of Greenwich.
_DATED_FROM_US = -86400 * 10**6
_DURATION = re.compile(r"(?:(\d{1,5})-)?(?:(\d{1,6}):)?(\d\d?):(\d\d)", re.ASCII)
# Slurm counts each of these as a GPU, so a node that has them is of unknown size.
MIG_INSTANCE = r"gpu:[^=,]*\dg\.\d+gb"
_SLICES = re.compile(rf"(?:^|,)(?:gres/)?(?:(?:shard|mps)[:=]|{MIG_INSTANCE})")
_HOUR_US = 3600 * 10**6
_SINCE_EPOCH = (pl.when(pl.col("s").is_between(*_EPOCH_RANGE)).then("s") * 1_000_000).cast(UTC_TIME)


class Clock:
    """Reads one source's times. Unreadable ones come out null; `is_unreadable` finds them."""

    def __init__(self, landing: Landing, advice: str) -> None:
        self._landing = landing
        self._advice = advice
        self._order = landing.options.date_order

    def times(self, texts: pl.Series, *, is_second_pass: bool = False) -> pl.Series:
        """`is_second_pass` picks the later reading of a local time that the clocks passed twice."""
        local = texts.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="us", strict=False, cache=False)
        moments = local.cast(UTC_TIME)
        if local.null_count() < len(local):
            if (zone := str(self._landing.zone())) != "UTC":
                moments = local.dt.replace_time_zone(
                    zone, ambiguous="latest" if is_second_pass else "earliest", non_existent="null"
                ).cast(UTC_TIME)
            microseconds = moments.to_physical()
            if (
                is_absurd := (microseconds < _DATED_FROM_US) | (microseconds > _EPOCH_RANGE[1] * 10**6)
            ).any():
                moments = moments.set(is_absurd.fill_null(False), None)
        if moments.null_count() > texts.null_count():
            seconds = texts.cast(pl.Int64, strict=False)
            if seconds.null_count() < len(seconds):
                moments = moments.fill_null(seconds.to_frame("s").select(_SINCE_EPOCH).to_series())
            rest = texts.filter(moments.is_null()).unique().to_list()
            if others := [text for text in rest if text and text.lower() not in NO_TIME]:
                parsed = pl.Series(self._parse(others), dtype=UTC_TIME)
                moments = moments.fill_null(texts.replace_strict(others, parsed, default=None))
        return moments.alias(texts.name)

    def later_readings(self, texts: pl.Series, moments: pl.Series) -> pl.Series:
        """Null but for the local times that the clocks passed twice. `moments` is what `times` gave."""
        later = moments.clear(len(moments))
        if texts.str.contains(r"T\d\d:\d\d:\d\d$").any() and str(self._landing.zone()) != "UTC":
            second = self.times(texts, is_second_pass=True)
            later = second.zip_with((second > moments).fill_null(False), later)
        return later

    def time(self, text: str) -> datetime | None:
        return None if text.lower() in NO_TIME else self._parse([text])[0]

    def impossible(self, frame: pl.DataFrame, **titles: str) -> dict[str, pl.Expr]:
        """The faults of these columns, for `without_faulty`. Such rows must not count toward coverage."""
        return time_faults(frame, titles, self._landing.options.now)

    def with_span(self, frame: pl.DataFrame, seconds: pl.Series) -> pl.DataFrame:
        """Adds `started_at`, `ended_at` and `seconds`. The length settles the hour that comes twice."""
        start, end = self.times(frame["start"]), self.times(frame["end"])
        length = end.to_physical() - start.to_physical()
        excess = length - seconds * 10**6
        is_start_early, is_end_early = excess == _HOUR_US, (length < 0) | (excess == -_HOUR_US)
        if is_start_early.any():
            start = self.times(frame["start"], is_second_pass=True).zip_with(
                is_start_early.fill_null(False), start
            )
        if is_end_early.any():
            end = self.times(frame["end"], is_second_pass=True).zip_with(is_end_early.fill_null(False), end)
        return frame.hstack([start.alias("started_at"), end.alias("ended_at"), seconds.alias("seconds")])

    def _parse(self, texts: list[str]) -> list[datetime | None]:
        if relative := next((text for text in texts if _RELATIVE.fullmatch(text)), None):
            raise Refusal(f"Its times are relative ({relative!r}), so their dates are lost. {self._advice}")
        try:
            self._order = self._order or date_order_of(texts)
            return [self._parse_one(text) for text in texts]
        except AmbiguousDate as error:
            raise Refusal(f"Its dates are ambiguous: {error}. Pass --date-order dmy or mdy.") from None

    def _parse_one(self, text: str) -> datetime | None:
        try:
            moment = parse_time(text[:100], self._landing.zone, self._order)
        except AmbiguousDate:
            raise
        except ValueError:
            return None
        if not _SECONDS.search(text):
            if ":" not in text:
                return None
            self._landing.notice(
                f"Its times lack seconds, so they will not match other input. {self._advice}"
            )
        return moment


def is_unreadable(text: str, parsed: str) -> pl.Expr:
    return pl.col(parsed).is_null() & ~pl.col(text).str.contains(f"(?i)^(?:{'|'.join(NO_TIME)})$")


def by_value(texts: pl.Series, read: Callable[[str], object], dtype: type[pl.DataType]) -> pl.Series:
    """Reads each distinct text once, in a column that has few."""
    if texts.null_count() == len(texts):
        return texts.cast(dtype)
    distinct = texts.unique()
    values = pl.Series(texts.name, [text and read(text) for text in distinct.to_list()], dtype)
    if len(values) == 1:
        return values.new_from_index(0, len(texts))
    return texts.replace_strict(distinct, values, return_dtype=dtype)


def duration_seconds(texts: pl.Series) -> pl.Series:
    """`[days-][hours:]minutes:seconds`; null for UNLIMITED and the like."""
    return by_value(texts, seconds_in, pl.Int64)


@lru_cache(maxsize=100_000)
def seconds_in(text: str) -> int | None:
    if found := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = map(int, found.groups("0"))
        return days * 86400 + hours * 3600 + minutes * 60 + seconds
    return None


def whole_number(name: str) -> pl.Expr:
    return pl.col(name).str.strip_suffix(".0").cast(pl.UInt32, strict=False).cast(pl.Int64)


@lru_cache(maxsize=50_000)
def gpus_in(resources: str) -> int | None:
    """From TRES or GRES. The total and the counts by model overlap, so they are never added."""
    if resources.endswith("+"):
        return None
    if total := re.search(r"(?:^|,)gres/gpu=(\d{1,9})(?:,|$)", resources):
        return int(total[1])
    if re.search(r"(?:^|,)gres/gpu=", resources):
        return None
    counts = re.findall(r"(?:^|,)(?:gres/gpu:[^=,]+=|gpu:(?:[^:,(]+:)?)(\d{1,9})(?=[,(]|$)", resources)
    return sum(map(int, counts))


def has_gpu_slices(resources: pl.Series) -> pl.Series:
    """Shards, MPS and MIG instances do not say how many GPUs they are cut from."""
    return by_value(resources, lambda text: bool(_SLICES.search(text)), pl.Boolean).fill_null(False)


def gpu_model_in(resources: str) -> str | None:
    models = set(re.findall(r"(?:^|,)(?:gres/)?gpu:([^:=,(]+)[:=]\d", resources))
    return models.pop() if len(models) == 1 else None


def node_model_in(resources: str) -> str | None:
    """`MIG` for a node with any such instance, whose count `host_facts.sql` then leaves out."""
    return "MIG" if re.search(MIG_INSTANCE, resources) else gpu_model_in(resources)


def gpu_counts(resources: pl.Series) -> pl.Series:
    return by_value(resources, gpus_in, pl.Int64)


class Expander:
    """For the readers that make a row for each host of a list."""

    def __init__(self) -> None:
        self._rows_gained = 0

    def expand(self, text: str) -> list[str]:
        hosts = hostlist.expand(text)
        self._rows_gained += max(0, len(hosts) - 1)
        if self._rows_gained > MAX_TABLE_ROWS:
            raise _too_many_hosts(MAX_TABLE_ROWS)
        return hosts


def _too_many_hosts(limit: int) -> Refusal:
    return Refusal(f"Its host lists come to over {limit:,} names. Split it into smaller files.")


def host_lists(texts: pl.Series, advice: str) -> pl.Series:
    """Each distinct list is expanded once. A malformed one comes out null."""
    distinct = texts.unique().to_list()
    joined, longest_usual = [], MAX_HOSTS_IN_LISTS / max(1, len(texts))
    for text in distinct:
        joined.append(hosts := text and _joined_hosts(text, advice))
        # Counting costs nearly as much as expanding a usual list, so it waits for a sign of unusual ones.
        if hosts and len(hosts) > longest_usual:
            uses = texts.drop_nulls().rename("text").value_counts().iter_rows()
            if sum(count * hostlist.size(text) for text, count in uses) > MAX_HOSTS_IN_LISTS:
                raise _too_many_hosts(MAX_HOSTS_IN_LISTS)
            longest_usual = inf
    old, new = (pl.Series(each, dtype=pl.String) for each in (distinct, joined))
    return texts.to_frame().select(hosts=pl.first().replace_strict(old, new).str.split(","))["hosts"]


@lru_cache(maxsize=50_000)
def _joined_hosts(text: str, advice: str) -> str | None:
    if text.endswith("+"):
        raise Refusal(f"Its host lists are cut off ({text[:60]!r}). {advice}")
    try:
        return None if text.lower() in NO_HOSTS else ",".join(hostlist.expand(text)) or None
    except ValueError:
        return None


def without_faulty(frame: pl.DataFrame, faults: dict[str, pl.Expr], landing: Landing) -> pl.DataFrame:
    """Rejects each row for the first fault that it has."""
    if not any(tests.any() for tests in frame.select(**faults)):
        return frame
    frame = frame.with_columns(fault=first_fault(faults))
    faulty = frame.filter(pl.col("fault").is_not_null())
    text = pl.concat_str(pl.selectors.string().exclude("fault"), separator="|", ignore_nulls=True)
    for line, reason, record in faulty.select("line", "fault", text.alias("record")).iter_rows():
        landing.reject(line, reason, record)
    return frame.filter(pl.col("fault").is_null()).drop("fault")


def safe_start(starts: pl.Series, ends: pl.Series, last: datetime) -> datetime:
    """Where the window of a saved query can be trusted to have begun.

    Slurm returns every row that overlaps the window, unclipped, so only the first end is surely inside
    it. A start just before that is taken too: just before means within three mean gaps between ends,
    at most a tenth of the span, or within the hour.
    """
    first_end = min(last, earliest(ends) or last)
    span = last - first_end
    slack = max(timedelta(hours=1), min(3 * span / max(1, len(ends) - ends.null_count()), span / 10))
    is_near = starts.to_physical() >= round((first_end - slack).timestamp() * 1e6)
    return min(first_end, earliest(starts.filter(is_near)) or first_end)


def earliest(moments: pl.Series) -> datetime | None:
    moment = moments.min()
    return moment if isinstance(moment, datetime) else None


def latest(*columns: pl.Series) -> datetime | None:
    return max((moment for each in columns if isinstance(moment := each.max(), datetime)), default=None)
