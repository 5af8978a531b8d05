"""Printing a result. Data goes to stdout; notes go to stderr."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from gpuledger.app.cli.context import notify, printable
from gpuledger.app.cli.options import OutputFormat
from gpuledger.models.stats.statistics import TOO_FEW
from gpuledger.models.text.tabular import (
    Row,
    format_range,
    format_share,
    format_value,
    heading,
    to_csv,
    to_json,
)

if TYPE_CHECKING:
    from gpuledger.queries.headlines import Period


def emit(
    output: OutputFormat,
    data: Any,
    *,
    headline: str | None = None,
    period: "Period | None" = None,
    tables: Mapping[str, Sequence[Row]],
    csv_rows: Sequence[Row] | None = None,
    csv_columns: type | Sequence[str] = (),
    notes: Iterable[str] = (),
) -> None:
    """JSON is `data`. A table is the headline and the titled tables. CSV is `csv_rows` or the first.

    `csv_columns`, as names or a dataclass, head a CSV that may have no rows.
    The period follows the headline, is in JSON's object or each of its rows, and is a note to a CSV.
    """
    if period:
        data = [row | period.as_row for row in data] if isinstance(data, list) else data | period.as_row
        headline = f"{headline}\n{period}"
        notes = [str(period), *notes] if output == "csv" else notes
    if output == "json":
        sys.stdout.write(to_json(data))
    elif output == "csv":
        rows = next(iter(tables.values()), []) if csv_rows is None else csv_rows
        names = [each.name for each in fields(csv_columns)] if isinstance(csv_columns, type) else csv_columns
        sys.stdout.write(to_csv(rows, names))
    else:
        parts = [printable(headline)] if headline else []
        parts += [
            (f"{printable(title)}\n" if title else "") + render(rows)
            for title, rows in tables.items()
            if rows
        ]
        print("\n\n".join(parts))
    for note in notes:
        notify(note)


def sample_notes(is_too_few: bool, coverage: float | None, of_what: str) -> list[str]:
    """What a reader must know before trusting a figure."""
    notes = [f"The sample is small: {TOO_FEW}."] if is_too_few else []
    if coverage is not None and coverage < 1:
        notes.append(
            f"Coverage is {format_share(coverage)} {of_what}. `gpuledger doctor` says what is missing."
        )
    return notes


def inventory_notes(clusters_without_inventory: list[str]) -> list[str]:
    return [
        f"Cluster {name} has no inventory, so hosts that never failed are missing and availability "
        "is too low. Load one with `gpuledger ingest hosts`."
        for name in clusters_without_inventory
    ]


def render(
    rows: Sequence[Row], show: Callable[[str, Any], str] = format_value, title: Callable[[str], str] = heading
) -> str:
    """Aligned columns that are never cut or wrapped, so that grep works on them."""
    from rich.cells import cell_len

    names = list(dict.fromkeys(name for row in rows for name in row))
    columns = []
    for name in names:
        cells = [title(name), *(show(name, row.get(name)) for row in rows)]
        cells = [printable(cell).replace("\n", "\\n") for cell in cells]
        width = max(map(cell_len, cells))
        cells.insert(1, "-" * width)
        is_numeric = any(type(row.get(name)) in (int, float) for row in rows)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append(
            [gap + cell if is_numeric else cell + gap for gap, cell in zip(gaps, cells, strict=True)]
        )
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def range_cell(name: str, low: float | None, high: float | None) -> float | str | None:
    """A table's cell for a figure with two ends: the plain number if they are equal."""
    return low if low == high else format_range(low, high, lambda end: format_value(name, end))


def pick(rows: Iterable[Any], *names: str) -> list[Row]:
    """Some fields of dataclasses or mappings, as rows."""
    return [
        {name: row[name] if isinstance(row, Mapping) else getattr(row, name) for name in names}
        for row in rows
    ]
