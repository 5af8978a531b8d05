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
_UNITS_PER_GPU = 720720
_GPU_HOUR = _UNITS_PER_GPU * HOUR * 1e6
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
        units=_UNITS_PER_GPU,
    )
)
_STATE, _HELD, _UNITS, _LENGTH = map(pl.col, ("state", "held", "units", "length"))


def gpu_time(ledger: Ledger, scope: Scope) -> list[Row]:
    """The GPU-hours of each part, by cause, family and trait, and the totals that tell what is known."""
    limits = {"long_outage": LONG_OUTAGE_SECONDS, "long_drain": LONG_DRAIN_SECONDS}
    spans, stays, losses, covered = (
        scope.frame(ledger, f"{_SQL} from {part}", **limits).with_columns(pl.col(pl.Datetime).to_physical())
        for part in ("spans", "stays", "losses", "covered")
    )
    spans = spans.with_row_index("span")
    losses = (
        stays.join(losses, on="attempt_id")
        .filter(_UNITS.is_not_null(), pl.col("lost_from") < pl.col("to_at"))
        .with_columns(from_at=pl.max_horizontal("from_at", "lost_from"))
        .with_row_index("loss")
    )
    pieces = _pieces(
        spans,
        # A host's spans never overlap, so the total of their numbers is the number of one.
        span=spans.with_columns(units=pl.col("span") + 1),
        held=stays.drop_nulls("units"),
        uncounted=stays.filter(_UNITS.is_null()).with_columns(units=1),
        lost=losses,
        covered=covered.with_columns(units=1),
    )
    used = _by_span(pieces).join(spans, on="span")
    parts = [_free(used), _lost(losses, pieces, scope), _totals(spans, used)]
    return pl.concat(parts, how="diagonal_relaxed").to_dicts()


def _pieces(spans: pl.DataFrame, **layers: pl.DataFrame) -> pl.DataFrame:
    """One row for each start or end in any layer, with the `units` that each holds from there to the next."""
    edges = pl.concat(
        rows.lazy().select(
            "host_key",
            moment=end,
            layer=pl.lit(number, pl.UInt8),
            change=_UNITS.cast(pl.Int64) * sign,
            loss="loss" if "loss" in rows.columns else pl.lit(None, pl.UInt32),
        )
        for number, rows in enumerate(layers.values())
        for end, sign in (("from_at", 1), ("to_at", -1))
    )
    # All that starts on a host also ends there, so each total is back at zero for the next.
    totals = {
        name: pl.when(layer=number).then("change").otherwise(0).cum_sum()
        for number, name in enumerate(layers)
    }
    return (
        edges.collect()
        .sort("host_key", "moment")
        .with_columns(**totals, length=(pl.col("moment").shift(-1) - pl.col("moment")) / _GPU_HOUR)
        .with_columns(span=pl.when(_LENGTH > 0, pl.col("span") > 0).then(pl.col("span") - 1).cast(pl.UInt32))
        .with_columns(pl.lit(spans[name]).gather("span") for name in ("units", "late_from"))
        # Where jobs claim more GPUs than the host has, each gets its share of those that there are.
        .with_columns(share=pl.when(_HELD > _UNITS).then(_UNITS / _HELD).otherwise(1) * _LENGTH)
    )


def _by_span(pieces: pl.DataFrame) -> pl.DataFrame:
    free = (_UNITS - _HELD).clip(0)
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
            overbooked=((_HELD - _UNITS).clip(0) * _LENGTH).sum(),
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


def _lost(losses: pl.DataFrame, pieces: pl.DataFrame, scope: Scope) -> pl.DataFrame:
    # What one lost unit has come to by each moment. A stay's loss is the difference between its ends.
    own = pl.when(pl.col("span").is_not_null(), pl.col("lost") > 0).then("share").otherwise(0)
    elapsed = (
        pieces.select("loss", elapsed=own.shift(1, fill_value=0).cum_sum())
        .drop_nulls("loss")
        .group_by("loss")
        .agg(pl.max("elapsed") - pl.min("elapsed"))
        .filter(pl.col("elapsed") > 0)
    )
    hours, seconds = _UNITS * pl.col("elapsed"), pl.col("lost_seconds")
    return (
        losses.join(elapsed, on="loss")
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
    are_jobs_known, is_state_known = pl.col("are_jobs_known"), (_STATE != "unknown") & (_UNITS > 0)
    totals = used.select(
        pl.col("useful", "overbooked").sum(),
        on_uncounted_hosts=_HELD.filter(_UNITS.is_null()).sum(),
        # Where no job has a GPU count, the gaps between them do not show that no work was done.
        with_jobs_known=(_HELD > 0).any() | (are_jobs_known.any() & ~pl.col("has_uncounted").any()),
        with_state_known=is_state_known.any(),
        with_both_known=(are_jobs_known & is_state_known).any(),
    )
    capacity = spans.select(
        part=pl.lit("capacity"),
        gpu_hours=((pl.col("to_at") - pl.col("from_at")) / _GPU_HOUR * _UNITS).sum(),
        hosts=pl.col("host_key").filter(_UNITS.is_null()).n_unique(),
    )
    totals = totals.cast(pl.Float64).unpivot(variable_name="part", value_name="gpu_hours")
    return pl.concat([totals, capacity], how="diagonal")
