"""Which samples are real, and what is stored of their values."""

import polars as pl

from gpuledger.ingest.sources.metrics.series import SIGHTING
from gpuledger.models.rules.metric_names import known_metrics

BUSY_PERCENT = 50
# hw_slowdown, sw_thermal, hw_thermal and hw_power_brake. The power cap is normal at full load.
FAULT_THROTTLE_BITS = 0x8 | 0x20 | 0x40 | 0x80
# What DCGM writes for "no value". Real counters pass 2^31, so the narrower ones are matched exactly.
BLANKS = [float(base + offset) for base in (0x7FFFFFF0, 0x7FFFFFFFFFF0, 2**47) for offset in range(4)]
WIDE_BLANK = 9.2e18
# No code, flag or temperature comes near this, so a blank that was rounded on its way is known too.
NARROW_BLANK = 2.1e9

_VALUE, _METRIC = pl.col("value"), pl.col("metric")
IS_REAL = _VALUE.is_finite() & _VALUE.is_between(0, WIDE_BLANK) & ~_VALUE.is_in(BLANKS)
_GAUGES = {metric.metric for metric in known_metrics() if metric.shape == "gauge"}
_NARROW = {
    metric.metric
    for metric in known_metrics()
    if metric.exporter == "dcgm" and metric.shape not in ("lifetime", "volatile")
} - {"sm_clock"}
_IS_BUSY = (_VALUE >= BUSY_PERCENT).cast(pl.Float64)
# One sample cannot tell a ratio from DCGM 4.6's percentage of the same name, so both readings are kept:
# 0 is idle, 1 busy if it is a ratio, 2 an idle percentage and 3 a busy one.
_RATIO_CLASS = (
    pl.when(_VALUE > 1).then(2 + _IS_BUSY).otherwise((100 * _VALUE >= BUSY_PERCENT).cast(pl.Float64))
)
# Keeping only what matters of these makes their runs long.
_REDUCED = {
    SIGHTING: pl.lit(1.0),
    "gpu_busy": pl.when("is_ratio").then(_RATIO_CLASS).otherwise(_IS_BUSY),
    # One of its names is in hertz, and no clock comes near 100 GHz.
    "sm_clock": pl.when(_VALUE > 1e5).then(_VALUE / 1e6).otherwise(_VALUE),
    "throttle_reasons": (_VALUE.cast(pl.Int64, strict=False) & FAULT_THROTTLE_BITS).cast(pl.Float64),
}


def stored_values(samples: pl.LazyFrame) -> pl.LazyFrame:
    stored = pl.when("is_recoded").then(pl.when(_VALUE > 0).then("one").otherwise("zero")).otherwise(_VALUE)
    for name, reduced in _REDUCED.items():
        stored = pl.when(_METRIC.eq(name)).then(reduced).otherwise(stored)
    return (
        samples.filter(IS_REAL, ~_METRIC.is_in(_NARROW) | (_VALUE < NARROW_BLANK))
        .select("id", "at", value=stored, is_gauge=_METRIC.is_in(_GAUGES))
        .drop_nulls("value")
    )
