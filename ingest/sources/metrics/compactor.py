"""Takes samples in any order and lands them as runs and rollups, holding a bounded number at a time."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from gpuledger.ingest.impossible_times import first_fault, time_faults
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.metrics import nodes, probes, runs
from gpuledger.ingest.sources.metrics.series import (
    IDENTITY,
    SIGHTING,
    BadSeries,
    Labelling,
    Labels,
    targets_of,
    unknown_fault,
)
from gpuledger.ingest.sources.metrics.values import IS_REAL, stored_values
from gpuledger.models.ledger.frames import UTC_TIME
from gpuledger.models.ledger.tables.metric import ROLLUPS, RUNS
from gpuledger.models.ledger.tables.table import Table
from gpuledger.models.rules.metric_names import known_metrics

SAMPLES_HELD = 1_000_000
RUNS_HELD = 1_000_000
LABEL_SETS_HELD = 1_000_000

_OF_NODES = {metric.metric for metric in known_metrics() if metric.exporter == "kube"}
_METRIC = pl.Enum([*(metric.metric for metric in known_metrics()), SIGHTING, "node_ready"])
_TIMES = ("bucket_at", "first_at", "last_at")


class Compactor:
    def __init__(
        self, landing: Landing, labelling: Labelling, bucket: timedelta = timedelta(hours=1)
    ) -> None:
        self.landing = landing
        self.knows_any_series = False
        self._labelling = labelling
        self._bucket_ms = bucket // timedelta(milliseconds=1)
        self._series = pl.DataFrame(schema={**dict.fromkeys(IDENTITY, pl.String), "id": pl.UInt32})
        self._keys: dict[str | bytes, int] = {}
        self._problems: dict[int, tuple[str, str]] = {}
        self._unknown: dict[int, tuple[str, str]] = {}
        # From the key of a label set as it was spelt, to the series of ours that its samples go to.
        self._routes: list[pl.DataFrame] = []
        self._new_targets: list[pl.DataFrame] = []
        self._samples: list[pl.DataFrame] = []
        self._samples_held = 0
        self._runs = pl.DataFrame(schema=runs.RUN_TYPES)
        self._open_pieces = pl.DataFrame(schema=runs.ROLLUP_TYPES)
        self._landed_until: pl.DataFrame | None = None
        self._probe_runs: list[pl.DataFrame] = []

    def resume(self, cursor: datetime) -> None:
        """Extend what this source landed last, so that a sync every few minutes adds no rows."""
        self._runs = self._latest(RUNS, cursor).select(*runs.RUN_TYPES)
        self._open_pieces = self._latest(ROLLUPS, cursor).select(*runs.ROLLUP_TYPES)
        self._landed_until = pl.concat(
            frame.select("id", landed_until="last_at") for frame in (self._runs, self._open_pieces)
        )

    def add(self, spellings: Sequence[Any], parse: Callable[[Any], Labels], samples: pl.DataFrame) -> None:
        """`samples` has `at`, `value`, `line`, and `series`, which is a position in `spellings`."""
        samples = self._with_possible_times(samples, spellings)
        self._learn([each for each in dict.fromkeys(spellings) if each not in self._keys], parse)
        keys = [self._keys[spelling] for spelling in spellings]
        samples = samples.with_columns(series=pl.Series(keys, dtype=pl.UInt32).gather(samples["series"]))
        if bad := self._problems and [key for key in keys if key in self._problems]:
            for key, line in samples.filter(pl.col("series").is_in(bad))["series", "line"].iter_rows():
                self.landing.reject(line, *self._problems[key])
        if unknown := self._unknown and [key for key in keys if key in self._unknown]:
            raised = samples.filter(pl.col("series").is_in(unknown), IS_REAL, pl.col("value") > 0)
            for key, count in raised["series"].value_counts().iter_rows():
                self.landing.unrecognised(*self._unknown[key], count)
        self._samples.append(samples.drop("line"))
        self._samples_held += len(samples)
        # Compacting passes over every series, so a large fleet needs several samples of each to be worth it.
        if self._samples_held > SAMPLES_HELD + len(self._series):
            self._compact()

    def finish(self) -> None:
        self._compact()
        self._land(RUNS, self._runs)
        self._land(ROLLUPS, self._open_pieces)
        if self._probe_runs:
            probes.land_probes(pl.concat(self._probe_runs), self.landing)

    def _with_possible_times(self, samples: pl.DataFrame, spellings: Sequence[Any]) -> pl.DataFrame:
        """Checked here, since a run or a rollup would join a bad sample to good ones."""
        timed = samples.with_columns(moment=(pl.col("at") * 1000).cast(UTC_TIME))
        if not (faults := time_faults(timed, {"moment": "time"}, self.landing.options.now)):
            return samples
        timed = timed.with_columns(fault=first_fault(faults))
        for row in timed.drop_nulls("fault").iter_rows(named=True):
            labels = _text(spellings[row["series"]])
            self.landing.reject(row["line"], row["fault"], f"{labels} {row['value']} {row['moment']}")
        return samples.filter(timed["fault"].is_null())

    def _learn(self, spellings: Sequence[Any], parse: Callable[[Any], Labels]) -> None:
        """Labels are parsed once, however many blocks repeat them."""
        first_key, label_sets = len(self._keys), {}
        for key, spelling in enumerate(spellings, first_key):
            self._keys[spelling] = key
            try:
                label_sets[key] = parse(spelling)
            except BadSeries as problem:
                self._problems[key] = (str(problem), _text(spelling))
        self._unknown |= {
            key: fault for key, labels in label_sets.items() if (fault := unknown_fault(labels))
        }
        if not label_sets and (self._routes or self._new_targets):
            return
        targets = targets_of(label_sets, self._labelling)
        if targets["problem"].count():
            for key, reason in targets.drop_nulls("problem")["series", "problem"].iter_rows():
                self._problems[key] = (reason, _text(spellings[key - first_key]))
            targets = targets.filter(pl.col("problem").is_null())
        self.knows_any_series |= not targets.is_empty()
        self._new_targets.append(targets)

    def _take_samples(self) -> pl.DataFrame:
        if self._new_targets:
            targets = self._with_ids(pl.concat(self._new_targets))
            self._routes.append(
                targets.select(
                    *("series", "id", "is_recoded", "one", "zero"),
                    pl.col("metric").cast(_METRIC),
                    is_ratio=pl.col("detail").eq_missing("ratio"),
                )
            )
        routed = pl.concat(self._samples).lazy().join(pl.concat(self._routes).lazy(), on="series")
        self._samples, self._samples_held, self._new_targets = [], 0, []
        if len(self._keys) > LABEL_SETS_HELD:
            self._keys, self._problems, self._unknown, self._routes = {}, {}, {}, []
        return stored_values(routed).collect()

    def _with_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds the `id` of each row's series, which is given one when it is first seen."""
        unused = self._series["id"][-1] + 1 if len(self._series) else 0
        offered = rows.select(*IDENTITY, id=pl.int_range(unused, unused + len(rows), dtype=pl.UInt32))
        both = pl.concat([self._series, offered])
        ids = both.select(pl.col("id").first().over(IDENTITY)).to_series()
        self._series = both.filter(ids == both["id"])
        return rows.with_columns(ids.tail(len(rows)))

    def _compact(self) -> None:
        if not self._samples:
            return
        # MIG instances repeat their board's values. The largest of each moment comes last.
        samples = self._take_samples().sort("id", "at", "value")
        is_last = pl.col("id").ne_missing(pl.col("id").shift(-1)) | (pl.col("at") != pl.col("at").shift(-1))
        samples = samples.filter(is_last)
        if self._landed_until is not None:
            samples = samples.join(self._landed_until, on="id", how="left", maintain_order="left")
            samples = samples.filter(pl.col("at") > pl.col("landed_until").fill_null(0))
        self._roll_up(runs.pieces_of(samples.filter("is_gauge"), self._bucket_ms))
        self._runs = runs.join_runs(
            pl.concat([self._runs, runs.runs_of(samples.filter(~pl.col("is_gauge")))])
        )
        if len(self._runs) > RUNS_HELD + len(self._series):
            is_open = pl.col("id").is_last_distinct()
            self._land(RUNS, self._runs.filter(~is_open))
            self._runs = self._runs.filter(is_open)

    def _roll_up(self, pieces: pl.DataFrame) -> None:
        """A series' first and last buckets may overlap other input in part, so they keep their samples."""
        bucket = pl.col("bucket_at")
        pieces = pl.concat([self._open_pieces, pieces]).unique(["id", "first_at"])
        is_last = bucket == bucket.max().over("id")
        if self._landed_until is None:
            is_edge = is_last | (bucket == bucket.min().over("id"))
            self._open_pieces, closed = pieces.filter(is_edge), runs.roll_up(pieces.filter(~is_edge))
        else:
            # The next sync takes up from the last bucket exactly.
            pieces = runs.roll_up(pieces)
            self._open_pieces, closed = pieces.filter(is_last), pieces.filter(~is_last)
        self._land(ROLLUPS, closed)

    def _land(self, table: Table, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        times = [(pl.col(name) * 1000).cast(UTC_TIME) for name in _TIMES if name in rows.columns]
        rows = rows.join(self._series, on="id").drop("id")
        if table is RUNS:
            if (is_probe := rows["metric"].is_in(probes.METRICS)).any():
                self._probe_runs.append(rows.filter(is_probe))
                rows = rows.filter(~is_probe)
            nodes.count_unrecognised(rows, self.landing)
            origin = (
                pl.when(pl.col("metric").is_in(_OF_NODES)).then(pl.lit("k8s")).otherwise(pl.lit("metric"))
            )
            rows = rows.with_columns(step_seconds=(runs.STEP / 1000).round(), origin=origin)
        self.landing.add(table, rows.with_columns(times))

    def _latest(self, table: Table, cursor: datetime) -> pl.DataFrame:
        rows = self.landing.landed_before(
            table, "last_at between ? and ?", [cursor - timedelta(days=1), cursor]
        )
        rows = rows.sort("last_at", "samples").unique(IDENTITY, keep="last")
        times = [pl.col(name).dt.epoch("ms") for name in _TIMES if name in rows.columns]
        return self._with_ids(rows).with_columns(times)


def _text(spelling: str | bytes) -> str:
    return spelling if isinstance(spelling, str) else spelling.decode(errors="replace")
