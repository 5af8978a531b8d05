"""Tables whose cells wrap and link, and whose order and length live in the URL."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

from gpuledger.dashboards.kit.downloads import Download
from gpuledger.dashboards.kit.markup import cause_label, joined, link, prose, raw
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import ROLES, amount, family_name, reason_words, signal_name, some_hosts
from gpuledger.models.text.tabular import Row, format_value, heading, to_csv
from gpuledger.queries.browse import MOST_ROWS

MOST_SHOWN = 500
LONGEST_CELL = 600
# What a download's name says, beside its page and table.
_SELECTIONS = (
    "cluster",
    "pool",
    "job",
    "host",
    "failure",
    "by",
    "cause",
    "family",
    "signal",
    "status",
    "step",
)
_MEASURES = ("gpu_hours", "availability", "success", "coverage", "gpus")


@dataclass(frozen=True)
class Column:
    """One column. Its name decides how a value reads, as on the command line, unless `show` does."""

    name: str
    label: str | None = None
    target: Callable[[Row], str | None] | None = None
    show: Callable[[Any], str] | None = None
    # What stands for a missing value.
    blank: str | None = None
    # For a value that the rows lack, since it is only worth working out for those shown.
    compute: Callable[[Row], Any] | None = None
    # For a cell that takes more of its row than the value that it sorts by. None leaves it as it is.
    describe: Callable[[Row], str | None] | None = None

    def value(self, row: Row) -> Any:
        return self.compute(row) if self.compute else row[self.name]

    @property
    def title(self) -> str:
        words = heading(self.name).removesuffix(" at").replace("GPU hours", "GPU-hours")
        words = words.replace("host days", "host-days")
        return words[0].upper() + words[1:] if self.label is None else self.label


def interval_column(low: str, high: str, show: Callable[[Any], str], label: str = "95% interval") -> Column:
    """A column of intervals, which sorts by their low ends."""
    return Column(low, label, describe=lambda row: f"{show(row[low])} to {show(row[high])}")


@dataclass(frozen=True)
class Table:
    key: str
    rows: Sequence[Row]
    columns: Sequence[Column | str]
    empty: str = "None in this period."
    shown: int = 10
    # The rows as downloaded, where those on the page hold markup.
    plain_rows: Sequence[Row] | Callable[[], Sequence[Row]] | None = None
    # In place of the rows' own CSV.
    download: Download | None = None

    def csv(self) -> str:
        rows = self.rows if self.plain_rows is None else self.plain_rows
        return to_csv(rows() if callable(rows) else rows)

    def file_name(self, view: View) -> str:
        """The name of its CSV: the page, the selection, the table and the period."""
        page = view.page or "overview"
        words = ["gpuledger", page, *((view.get(name) or "")[:30] for name in _SELECTIONS)]
        days = [
            f"{moment.astimezone(view.zone):%Y-%m-%d}" for moment in (view.window.since, view.window.until)
        ]
        # These do not follow the period.
        is_timeless = page == "data" or view.get("job") or view.get("failure") or view.get("at")
        words += ["" if self.key == page else self.key, "" if is_timeless else " to ".join(days)]
        return "-".join(re.findall("[A-Za-z0-9]+", " ".join(words))) + ".csv"

    def html(self, view: View) -> Markup:
        if not self.rows:
            return Markup('<p class="empty" data-table="{}">{}</p>').format(self.key, prose(self.empty))
        columns = [Column(each) if isinstance(each, str) else each for each in self.columns]
        if len(view.clusters) > 1 and not view.get("cluster") and "cluster" in self.rows[0]:
            is_mixed = len({row["cluster"] for row in self.rows}) > 1
            if is_mixed and all(column.name != "cluster" for column in columns):
                columns.insert(1, Column("cluster"))
        kinds = [self._kind(column) for column in columns]
        head = joined(
            Markup('<th class="{}">{}</th>').format(kind, self._sorter(view, column))
            for column, kind in zip(columns, kinds, strict=True)
        )
        body = joined(
            Markup("<tr>{}</tr>").format(
                joined(
                    Markup('<td class="{}" data-label="{}"><div>{}</div></td>').format(
                        kind, escape(column.title).striptags(), _cell(view, column, row)
                    )
                    for column, kind in zip(columns, kinds, strict=True)
                )
            )
            for row in self._sorted(view)[: self._length(view)]
        )
        return Markup(
            '<div class="table" data-table="{}"><table><thead><tr>{}</tr></thead>'
            "<tbody>{}</tbody></table></div>"
        ).format(self.key, head, body)

    def footer(self, view: View) -> Markup:
        length, total = self._length(view), len(self.rows)
        if total <= length:
            return Markup()
        more = view.here(**{f"{self.key}_rows": min(MOST_SHOWN, length * 5)})
        return Markup('<p class="note">{:,} of {}{:,} rows. {}</p>').format(
            length,
            "the first " if total == MOST_ROWS else "",
            total,
            link("Show more", more, keeps_scroll=True) if length < MOST_SHOWN else "The CSV has the rest.",
        )

    def _length(self, view: View) -> int:
        asked = view.get(f"{self.key}_rows") or ""
        return min(MOST_SHOWN, int(asked[:6])) if asked.isdecimal() else self.shown

    def _kind(self, column: Column) -> str:
        sample = next((value for value in map(column.value, self.rows) if value is not None), None)
        if type(sample) in (int, float) or column.name.endswith(_MEASURES):
            return "number"
        return "time" if isinstance(sample, datetime) else "text"

    def _sorted(self, view: View) -> Sequence[Row]:
        order = view.get(f"{self.key}_sort") or ""
        name = order.removeprefix("-")
        if not self._can_sort(name):
            return self.rows
        known = [row for row in self.rows if row[name] is not None]
        known.sort(key=lambda row: row[name], reverse=order != name)
        return known + [row for row in self.rows if row[name] is None]

    def _can_sort(self, name: str) -> bool:
        if len(self.rows) <= 5 or name not in self.rows[0]:
            return False
        kinds = {type(row[name]) for row in self.rows}
        return not any(issubclass(kind, Markup | Mapping | list) for kind in kinds)

    def _sorter(self, view: View, column: Column) -> Markup:
        if not self._can_sort(column.name):
            return escape(column.title)
        order = view.get(f"{self.key}_sort")
        arrow = {column.name: " ↑", f"-{column.name}": " ↓"}.get(order or "", "")
        following = column.name if order == f"-{column.name}" else f"-{column.name}"
        return link(column.title + arrow, view.here(**{f"{self.key}_sort": following}), keeps_scroll=True)


def _cell(view: View, column: Column, row: Row) -> Markup:
    value = column.value(row)
    if value is None:
        blank = column.blank or ("unknown" if column.name.endswith(_MEASURES) else "–")
        return Markup('<span class="muted">{}</span>').format(blank)
    if isinstance(value, str) and not isinstance(value, Markup) and len(value) > LONGEST_CELL:
        value = value[:LONGEST_CELL] + "… (the CSV has all of it)"
    text = column.describe(row) if column.describe else None
    if text is None:
        text = column.show(value) if column.show else _show(view, column.name, value)
    if type(text) is str and len(text) <= 16:
        text = Markup('<span class="whole">{}</span>').format(text)
    return link(text, column.target(row) if column.target else None)


def _show(view: View, name: str, value: Any) -> str:
    if isinstance(value, Markup):
        return value
    if name == "cause":
        return cause_label(value)
    if name == "message":
        return raw(value)
    if name == "family":
        return family_name(value)
    if name == "reason":
        return reason_words(value)
    if name == "signal":
        return signal_name(value)
    if name == "role":
        return str(ROLES.get(value, value))
    if name == "hosts" and isinstance(value, list):
        return some_hosts(value)
    if name.endswith("gpu_hours"):
        return amount(value)
    text = format_value(name, value, view.zone)
    if isinstance(value, datetime):
        return joined(
            (Markup('<span class="whole">{}</span>').format(part) for part in text.split(" ", 1)), " "
        )
    return f"{value:,}" if type(value) is int and text == str(value) else text
