"""Adds up a scope's GPU time, going through each moment at which something on a host changed."""

from importlib.resources import files

import polars as pl

from gpuledger.models.text.durations import DAY, HOUR
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.lost_work import JOBS
from gpuledger.queries.scope import HOST_TIME, SINCE, UNTIL, Row, Scope, in_period

LONG_OUTAGE_SECONDS = DAY
LONG_DRAIN_SECONDS = 4 * HOUR
# GPUs are counted in whole units of this many each, so that running totals of shares of a host stay exact.
_UNITS = 720720
_GPU_HOUR = _UNITS * HOUR * 1e6
_SQL = (
    files(__package__)
    .joinpath("gpu_time.sql")
    .read_text()
    .format(
        host_time=HOST_TIME,
        jobs=JOBS,
        since=SINCE,
        until=UNTIL,
        in_period=in_period("started_at"),
        units=_UNITS,
    )
)
_LAYER, _STATE, _HELD, _OWN, _LENGTH = map(pl.col, ("layer", "state", "held", "units", "length"))


def gpu_time(ledger: Ledger, scope: Scope) -> list[Row]:
    """The GPU-hours of each part, by cause, family and trait, and the totals that tell what is known."""
    layers = scope.frame(ledger, _SQL, long_outage=LONG_OUTAGE_SECONDS, long_drain=LONG_DRAIN_SECONDS)
    layers = layers.with_columns(pl.col(pl.Datetime).to_physical()).with_row_index("row")
    pieces = _pieces(layers)
    spans = layers.filter(_LAYER == "span")
    used = _by_span(pieces).join(spans, left_on="span", right_on="row")
    parts = [_free(used), _lost(layers, pieces, scope), _totals(spans, used)]
    return pl.concat(parts, how="diagonal_relaxed").to_dicts()


def _pieces(layers: pl.DataFrame) -> pl.DataFrame:
    """One row for each start or end of a layer, with what holds from there to the next."""
    is_stay = _LAYER == "stay"
    amounts = layers.select(
        # A host's spans never overlap, so the total of their numbers is the number of one.
        span=(pl.col("row").cast(pl.Int64) + 1) * (_LAYER == "span"),
        held=_OWN.fill_null(0) * is_stay,
        lost=_OWN.fill_null(0) * (_LAYER == "loss"),
        uncounted=(is_stay & _OWN.is_null()).cast(pl.Int32),
        covered=(_LAYER == "coverage").cast(pl.Int32),
    )
    edges = pl.concat(
        layers.select("host_key", "row", moment=end, step=pl.lit(step, pl.Int8))
        for end, step in (("from_at", 1), ("to_at", -1))
    ).sort("host_key", "moment")
    # All that starts on a host also ends there, so each total is back at zero for the next.
    totals = amounts[edges["row"]].select((pl.all() * edges["step"]).cum_sum())
    length = pl.col("moment").shift(-1) - pl.col("moment")
    return (
        edges.hstack(totals)
        .with_columns(
            span=pl.when(length > 0, pl.col("span") > 0).then(pl.col("span") - 1).cast(pl.UInt32),
            length=length / _GPU_HOUR,
        )
        .with_columns(pl.lit(layers[name]).gather("span") for name in ("units", "late_from"))
        # Where jobs claim more GPUs than the host has, each gets its share of those that there are.
        .with_columns(share=pl.when(_HELD > _OWN).then(_OWN / _HELD).otherwise(1) * _LENGTH)
    )


def _by_span(pieces: pl.DataFrame) -> pl.DataFrame:
    free = (_OWN - _HELD).clip(0)
    late = (_LENGTH - (pl.col("late_from") - pl.col("moment")).clip(0) / _GPU_HOUR).clip(0)
    has_uncounted = pl.col("uncounted") > 0
    return (
        pieces.lazy()
        .drop_nulls("span")
        .group_by("span", are_jobs_known=(pl.col("covered") > 0) & ~has_uncounted)
        .agg(
            free=(free * _LENGTH).sum(),
            late=(free * late).sum(),
            useful=((_HELD - pl.col("lost")) * pl.col("share")).sum(),
            held=(_HELD * _LENGTH).sum(),
            overbooked=((_HELD - _OWN).clip(0) * _LENGTH).sum(),
            has_uncounted=has_uncounted.any(),
        )
        .collect()
    )


def _free(used: pl.DataFrame) -> pl.DataFrame:
    """What no job held."""
    part = (
        pl.when(_STATE == "down", pl.col("cause") == "excluded")
        .then(pl.lit("excluded"))
        .when(_STATE.is_in(["down", "planned"]) | pl.col("are_jobs_known"))
        .then(_STATE.replace({"draining": "stranded", "up": "idle"}))
        .otherwise(pl.lit("unknown"))
    )
    return (
        used.filter(pl.col("free") > 0)
        .group_by("cause", "family", "is_repeat", "state", part=part)
        .agg(gpu_hours=pl.col("free").sum(), late_gpu_hours=pl.col("late").sum())
    )


def _lost(layers: pl.DataFrame, pieces: pl.DataFrame, scope: Scope) -> pl.DataFrame:
    # What one lost unit has come to by each moment. A stay's loss is the difference between its ends.
    own = pl.when(pl.col("span").is_not_null(), pl.col("lost") > 0).then("share").otherwise(0)
    losses = layers.filter(_LAYER == "loss")
    elapsed = (
        pieces.select("row", elapsed=own.shift(1, fill_value=0).cum_sum() * -pl.col("step"))
        .filter(pl.lit(layers["layer"] == "loss").gather("row"))
        .group_by("row")
        .sum()
    )
    hours, seconds = _OWN * pl.col("elapsed"), pl.col("lost_seconds")
    return (
        losses.join(elapsed, on="row")
        .group_by("cause", "family", "is_repeat", "is_unrepaired", "is_loss_assumed")
        .agg(
            gpu_hours=hours.sum(),
            late_gpu_hours=(
                hours * (1 - (scope.checkpoint_seconds + scope.restart_seconds) / seconds).clip(0)
            ).sum(),
            restart_gpu_hours=(hours * (scope.restart_seconds / seconds).clip(None, 1)).sum(),
        )
        .with_columns(part=pl.lit("lost"))
    )


def _totals(spans: pl.DataFrame, used: pl.DataFrame) -> pl.DataFrame:
    """Useful work, and figures that are no parts. Capacity is from the hosts alone, so it checks the sum."""
    are_jobs_known, is_state_known = pl.col("are_jobs_known"), (_STATE != "unknown") & (_OWN > 0)
    totals = used.select(
        pl.col("useful", "overbooked").sum(),
        on_uncounted_hosts=_HELD.filter(_OWN.is_null()).sum(),
        # Where no job has a GPU count, the gaps between them do not show that no work was done.
        with_jobs_known=(_HELD > 0).any() | (are_jobs_known.any() & ~pl.col("has_uncounted").any()),
        with_state_known=is_state_known.any(),
        with_both_known=(are_jobs_known & is_state_known).any(),
    )
    capacity = spans.select(
        part=pl.lit("capacity"),
        gpu_hours=((pl.col("to_at") - pl.col("from_at")) / _GPU_HOUR * _OWN).sum(),
        hosts=pl.col("host_key").filter(_OWN.is_null()).n_unique(),
    )
    totals = totals.cast(pl.Float64).unpivot(variable_name="part", value_name="gpu_hours")
    return pl.concat([totals, capacity], how="diagonal")
