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
_GAP, _USUAL = pl.col("gap"), pl.col("usual")
STEP = pl.when(_SAMPLES > 1).then((_LAST - _FIRST) / (_SAMPLES - 1))


def runs_of(samples: pl.DataFrame) -> pl.DataFrame:
    """`samples` has `id`, `at` and `value`, and is sorted."""
    return _chain(samples.select("id", "value", first_at="at", last_at="at", samples=pl.lit(1, pl.Int64)))


def join_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """Runs from separate batches, joined where one continues another."""
    if _has_one_each(runs):
        return runs
    longest_first = runs.sort("id", "first_at", "last_at", descending=[False, False, True])
    return _chain(_without_repeats(_with_spacing(longest_first)).sort("id", "first_at"))


def _without_repeats(runs: pl.DataFrame) -> pl.DataFrame:
    """Cut off the samples that an earlier run holds. Every metric of a GPU repeats its sightings."""
    reach = pl.when("is_even").then(_LAST).otherwise(0).cum_max().shift().over("id", "value")
    steps, repeats = pl.col("steps"), pl.col("repeats")
    is_in_step = pl.col("is_even") & (steps >= -JITTER) & ((steps - steps.round()).abs() <= JITTER)
    return (
        runs.with_columns(steps=(reach - _FIRST) / _USUAL)
        .with_columns(repeats=pl.when(is_in_step).then(steps.round() + 1).otherwise(0).cast(pl.Int64))
        .filter(repeats < _SAMPLES)
        .select(
            "id",
            "value",
            first_at=_FIRST + (STEP * repeats).fill_null(0).round().cast(pl.Int64),
            last_at=_LAST,
            samples=_SAMPLES - repeats,
        )
        .unique()
    )


def _with_spacing(runs: pl.DataFrame) -> pl.DataFrame:
    """Adds the `gap` before each run, its series' `usual` step, and whether it keeps that step."""
    return (
        runs.with_columns(gap=pl.when(_ID.eq(_ID.shift())).then(_FIRST - _LAST.shift()))
        .with_columns(usual=pl.coalesce(STEP, pl.when(_GAP > 0).then(_GAP)))
        .with_columns(_USUAL.quantile(0.5, "lower").over("id"))
        .with_columns(is_even=_is_usual(STEP).fill_null(True))
    )


def _is_usual(step: pl.Expr) -> pl.Expr:
    return (step - _USUAL).abs() <= _USUAL * JITTER


def _has_one_each(runs: pl.DataFrame) -> bool:
    return runs["id"].n_unique() == len(runs)


def _chain(runs: pl.DataFrame) -> pl.DataFrame:
    if _has_one_each(runs):
        return runs
    is_even = pl.col("is_even")
    continues = _VALUE.eq(_VALUE.shift()) & _is_usual(_GAP) & is_even & is_even.shift()
    return (
        _with_spacing(runs)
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
