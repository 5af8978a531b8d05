"""Samples to runs and rollups. Frames here name a series by `id`, and times are milliseconds."""

import polars as pl

RUN_TYPES = {
    "id": pl.UInt32,
    "value": pl.Float64,
    "first_at": pl.Int64,
    "last_at": pl.Int64,
    "samples": pl.Int64,
}
ROLLUP_TYPES = {
    "id": pl.UInt32,
    "bucket_at": pl.Int64,
    "first_at": pl.Int64,
    "last_at": pl.Int64,
    "samples": pl.Int64,
    "min": pl.Float64,
    "total": pl.Float64,
    "max": pl.Float64,
}
# How far from its step a scrape may be and still count as evenly spaced.
JITTER = 0.1

_ID, _VALUE, _FIRST, _LAST, _SAMPLES = map(pl.col, RUN_TYPES)
STEP = pl.when(_SAMPLES > 1).then((_LAST - _FIRST) / (_SAMPLES - 1))


def runs_of(samples: pl.DataFrame) -> pl.DataFrame:
    """`samples` has `id`, `at` and `value`, and is sorted."""
    return _chain(samples.select("id", "value", first_at="at", last_at="at", samples=pl.lit(1, pl.Int64)))


def join_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """Runs from separate batches, joined where one continues another."""
    longest_first = runs.sort("id", "first_at", "last_at", descending=[False, False, True])
    # Every metric of a GPU repeats its sightings.
    alike = ("id", "value", (STEP / 1000).round())
    is_inside = (_LAST.cum_max().shift().over(alike) >= _LAST) & (_FIRST - _FIRST.first().over(alike)).pipe(
        _is_whole_steps
    )
    return _chain(longest_first.filter(~is_inside.fill_null(False)).unique(maintain_order=True))


def _is_whole_steps(distance: pl.Expr) -> pl.Expr:
    return (distance / STEP - (distance / STEP).round()).abs() <= JITTER


def _chain(runs: pl.DataFrame) -> pl.DataFrame:
    gap, own, usual = pl.col("gap"), pl.col("own"), pl.col("usual")
    is_even = own.is_null() | ((own - usual).abs() <= usual * JITTER)
    continues = (
        (_VALUE.shift() == _VALUE) & ((gap - usual).abs() <= usual * JITTER) & is_even & is_even.shift()
    )
    return (
        runs.with_columns(gap=pl.when(_ID.shift() == _ID).then(_FIRST - _LAST.shift()), own=STEP)
        .with_columns(usual=pl.coalesce(own, pl.when(gap > 0).then(gap)).quantile(0.5, "lower").over("id"))
        .group_by(run=(~continues.fill_null(False)).cum_sum(), maintain_order=True)
        .agg(_ID.first(), _VALUE.first(), _FIRST.first(), _LAST.last(), _SAMPLES.sum())
        .drop("run")
    )


def pieces_of(samples: pl.DataFrame, bucket_ms: int) -> pl.DataFrame:
    """Each sample as a rollup of its own."""
    at = pl.col("at")
    return samples.select(
        "id",
        bucket_at=at - at % bucket_ms,
        first_at=at,
        last_at=at,
        samples=pl.lit(1, pl.Int64),
        min=_VALUE,
        total=_VALUE,
        max=_VALUE,
    )


def roll_up(pieces: pl.DataFrame) -> pl.DataFrame:
    """One row for each bucket, from pieces that share no sample."""
    return pieces.group_by("id", "bucket_at").agg(
        _FIRST.min(), _LAST.max(), _SAMPLES.sum(), pl.min("min"), pl.sum("total"), pl.max("max")
    )
