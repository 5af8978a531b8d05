"""Finds the lines that a host logged between booting with a wrong clock and setting it."""

from datetime import datetime

import polars as pl

# All months count as 31 days, which keeps their order without a calendar.
DAYS_IN_YEAR = 12 * 31
# The lines on either side of a wrong day are this close, in days. Only some lines of a log are read, so
# they need not have been neighbours. Without a boot between them, they must be all but that.
RESUMES_WITHIN_DAYS = 92
RESUMES_WITHOUT_BOOT_WITHIN_DAYS = 1
# A smaller step back is disorder.
WRONG_BY_DAYS = 7


def has_wrong_clock(lines: pl.DataFrame, stream: tuple[str, ...], written_by: datetime | None) -> pl.Series:
    """For each line, whether its day breaks the order of the days before and after it in its stream."""
    place = pl.col("month") * 31 + pl.col("day") + pl.col("year").fill_null(0) * DAYS_IN_YEAR
    dated = lines.select(*stream, "kind", "is_yearless", place=place).with_row_index().drop_nulls("place")
    own = pl.col("place")
    runs = dated.group_by(*stream, run=own.rle_id().over(stream), maintain_order=True).agg(
        "index", own.first(), pl.col("is_yearless").first(), has_boot=(pl.col("kind") == "boot").any()
    )
    # The file's date stands for the line after the last.
    end = pl.when("is_yearless").then(pl.lit(written_by and written_by.month * 31 + written_by.day, pl.Int64))
    runs = runs.with_columns(before=own.shift().over(stream), following=own.shift(-1).over(stream))
    before, following = pl.col("before"), pl.col("following")
    gap, step = (_days_on(before, later) for later in (following.fill_null(end + 1), own))
    allowed = (
        pl.when("has_boot")
        .then(RESUMES_WITHIN_DAYS)
        # With a year, a day out of order moves no other line, and may come from logs joined in any order.
        .when(pl.col("is_yearless") & following.is_not_null())
        .then(RESUMES_WITHOUT_BOOT_WITHIN_DAYS)
    )
    is_off = (step > gap + WRONG_BY_DAYS) | (step < 0)
    breaks_order = gap.is_between(0, allowed) & is_off & ~_days_on(own, before).is_between(0, WRONG_BY_DAYS)
    # A clock that has lost its battery starts on 1 January.
    was_reset = pl.col("has_boot") & pl.col("is_yearless") & (own == 32) & (step > RESUMES_WITHIN_DAYS / 3)
    wrong = runs.filter(breaks_order | (was_reset & following.is_null()))["index"].explode()
    return pl.int_range(len(lines), dtype=pl.UInt32, eager=True).is_in(wrong.implode())


def _days_on(earlier: pl.Expr, later: pl.Expr) -> pl.Expr:
    """Without a year, a day that seems earlier is the next year's."""
    return pl.when("is_yearless").then((later - earlier) % DAYS_IN_YEAR).otherwise(later - earlier)
