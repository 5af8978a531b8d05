"""Metric samples, compacted."""

from gpuledger.models.ledger.tables.table import INTEGER, NUMBER, TEXT, TIME, Expiry, Table

_SERIES = {
    "host": TEXT,
    "gpu_uuid": TEXT,
    "gpu": TEXT,  # the index
    "pci": TEXT,
    "metric": TEXT,  # see rules/metrics.csv; `sighting` stands for any sample about a GPU
    "detail": TEXT,  # the link, condition, reason or pod; of a sighting, a JSON object of its labels
    "scraper": TEXT,  # keeps apart the samples of two jobs or replicas, which are out of step
}

# Evenly spaced samples of one value. The time of each can be worked out again.
RUNS = Table(
    "metric_runs",
    {
        **_SERIES,
        "origin": TEXT,  # k8s where the host is spelt as the scheduler spells it, else metric
        "value": NUMBER,
        "first_at": TIME,
        "last_at": TIME,
        "samples": INTEGER,
        "step_seconds": INTEGER,
    },
    key=(*_SERIES, "value", "first_at", "step_seconds"),
    newest_first=("last_at desc",),
    expiry=Expiry("last_at", "host"),
)

# A gauge's samples in a bucket, or in a part of one.
ROLLUPS = Table(
    "metric_rollups",
    {
        **_SERIES,
        "bucket_at": TIME,
        "first_at": TIME,
        "last_at": TIME,
        "samples": INTEGER,
        "min": NUMBER,
        "total": NUMBER,
        "max": NUMBER,
    },
    key=(*_SERIES, "first_at"),
    newest_first=("samples desc",),
)

TABLES = (RUNS, ROLLUPS)
