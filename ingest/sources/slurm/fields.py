"""Slurm's spellings of times, durations, resources and host lists, read a column at a time."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from math import inf

import polars as pl

from gpuledger.ingest.impossible_times import time_faults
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


class Clock:
    """Reads one source's times. Unreadable ones come out null; `is_unreadable` finds them."""

    def __init__(self, landing: Landing, advice: str) -> None:
        self._landing = landing
        self._advice = advice
        self._order = landing.options.date_order

    def times(self, texts: pl.Series, *, is_second_pass: bool = False) -> pl.Series:
        """`is_second_pass` picks the later reading of a local time that the clocks passed twice."""
        epochs = texts.cast(pl.Int64, strict=False).to_frame("s")
        seconds = pl.when(pl.col("s").is_between(*_EPOCH_RANGE)).then("s")
        moments = epochs.select((seconds * 1_000_000).cast(UTC_TIME)).to_series()
        local = texts.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="us", strict=False, cache=False)
        local = local.set(~local.dt.year().is_between(1969, 2200).fill_null(True), None)
        if local.count():
            zoned = local.dt.replace_time_zone(
                str(self._landing.zone()),
                ambiguous="latest" if is_second_pass else "earliest",
                non_existent="null",
            )
            moments = moments.fill_null(zoned.dt.convert_time_zone("UTC"))
        rest = texts.filter(moments.is_null()).drop_nulls().unique()
        if others := [text for text in rest if text.lower() not in NO_TIME]:
            parsed = pl.Series(self._parse(others), dtype=UTC_TIME)
            moments = moments.fill_null(texts.replace_strict(others, parsed, default=None))
        return moments.alias(texts.name)

    def time(self, text: str) -> datetime | None:
        return None if text.lower() in NO_TIME else self._parse([text])[0]

    def impossible(self, frame: pl.DataFrame, **titles: str) -> dict[str, pl.Expr]:
        """The faults of these columns, for `without_faulty`. Such rows must not count toward coverage."""
        return time_faults(frame, titles, self._landing.options.now)

    def with_span(self, frame: pl.DataFrame, seconds: pl.Expr) -> pl.DataFrame:
        """Adds `started_at`, `ended_at` and `seconds`. The length settles the hour that comes twice."""
        frame = frame.with_columns(
            started_at=self.times(frame["start"]), ended_at=self.times(frame["end"]), seconds=seconds
        )
        start, end = pl.col("started_at"), pl.col("ended_at")
        excess = (end - start).dt.total_seconds() - pl.col("seconds")
        is_end_early = (end < start) | (excess == -3600)
        if not frame.select((is_end_early | (excess == 3600)).any()).item():
            return frame
        later = {name: self.times(frame[name], is_second_pass=True) for name in ("start", "end")}
        return frame.with_columns(
            started_at=pl.when(excess == 3600).then(later["start"]).otherwise(start),
            ended_at=pl.when(is_end_early).then(later["end"]).otherwise(end),
        )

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
    return pl.col(parsed).is_null() & ~pl.col(text).str.to_lowercase().is_in(NO_TIME)


def duration_seconds(name: str) -> pl.Expr:
    """`[days-][hours:]minutes:seconds`; null for UNLIMITED and the like."""
    parts = pl.col(name).str.extract_groups(r"^(?:(\d{1,5})-)?(?:(\d{1,6}):)?(\d\d?):(\d\d)$")
    days, hours, minutes, seconds = (parts.struct[index].cast(pl.Int64, strict=False) for index in range(4))
    return days.fill_null(0) * 86400 + hours.fill_null(0) * 3600 + minutes * 60 + seconds


def whole_number(name: str) -> pl.Expr:
    return pl.col(name).str.strip_suffix(".0").cast(pl.UInt32, strict=False).cast(pl.Int64)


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


def gpu_model_in(resources: str) -> str | None:
    models = set(re.findall(r"(?:^|,)(?:gres/)?gpu:([^:=,(]+)[:=]\d", resources))
    return models.pop() if len(models) == 1 else None


def gpu_counts(resources: pl.Series) -> pl.Series:
    total = resources.str.extract(r"(?:^|,)gres/gpu=(\d{1,9})(?:,|$)").cast(pl.Int64, strict=False)
    rest = resources.filter(total.is_null()).drop_nulls().unique()
    if rest.is_empty():
        return total
    counts = pl.Series([gpus_in(text) for text in rest], dtype=pl.Int64)
    return total.fill_null(resources.replace_strict(rest, counts, default=None))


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
    distinct, uses = texts.drop_nulls().rename("text").value_counts()
    counted = list(zip(distinct.to_list(), uses.to_list(), strict=True))
    joined, characters = [], 0.0
    for text, count in counted:
        joined.append(hosts := _joined_hosts(text, advice))
        characters += count * len(hosts or "")
        # Counting costs nearly as much as expanding a usual list, so it waits for a sign of unusual ones.
        if characters > MAX_HOSTS_IN_LISTS:
            if sum(count * hostlist.size(text) for text, count in counted) > MAX_HOSTS_IN_LISTS:
                raise _too_many_hosts(MAX_HOSTS_IN_LISTS)
            characters = -inf
    lists = pl.Series(joined, dtype=pl.String).str.split(",")
    known = pl.DataFrame({"text": distinct, "hosts": lists})
    return texts.to_frame("text").join(known, on="text", how="left", maintain_order="left")["hosts"]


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
    fault = pl.coalesce(pl.when(test).then(pl.lit(reason)) for reason, test in faults.items())
    frame = frame.with_columns(fault=fault)
    faulty = frame.filter(pl.col("fault").is_not_null())
    text = pl.concat_str(pl.selectors.string().exclude("fault"), separator="|", ignore_nulls=True)
    for line, reason, record in faulty.select("line", "fault", text.alias("record")).iter_rows():
        landing.reject(line, reason, record)
    return frame.filter(pl.col("fault").is_null()) if len(faulty) else frame


def safe_start(starts: pl.Series, ends: pl.Series, last: datetime) -> datetime:
    """Where the window of a saved query can be trusted to have begun.

    Slurm returns every row that overlaps the window, unclipped, so only the first end is surely inside
    it. A start just before that is taken too: just before means within three mean gaps between ends,
    at most a tenth of the span, or within the hour.
    """
    first_end = min(last, earliest(ends) or last)
    span = last - first_end
    slack = max(timedelta(hours=1), min(3 * span / max(1, ends.count()), span / 10))
    return min(first_end, earliest(starts.filter(starts >= first_end - slack)) or first_end)


def earliest(moments: pl.Series) -> datetime | None:
    moment = moments.min()
    return moment if isinstance(moment, datetime) else None


def latest(*columns: pl.Series) -> datetime | None:
    return max((moment for each in columns if isinstance(moment := each.max(), datetime)), default=None)
