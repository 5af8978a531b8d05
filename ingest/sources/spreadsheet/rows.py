"""The header and the data rows among a table's lines."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.spreadsheet.layout import Layout, fold
from gpuledger.ingest.unfinished_lines import LOOKS_CUT, is_shorter_form
from gpuledger.models.errors import Refusal
from gpuledger.models.limits import MAX_TABLE_ROWS

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 60
# An unclosed quote must not swallow the rest of the file.
MAX_LINES_IN_ROW = 200
_TOTAL = re.compile(r"(?:grand |sub ?)?(?:totals?|sum|summe|gesamt|合计|合計|总计)(?![\w.-])", re.IGNORECASE)
_DECORATION = re.compile(r"#.*|```.*|[\s|:+=,;\"-]*")
# A ticket such as `#4711`, or the error of a formula.
_NO_COMMENT = re.compile(r"#(?:\d|[A-Z/0]+[!?]|N/A)")
_IDENTIFYING = {"host", "cluster", "start", "start_date", "time", "date", "valid_from", "in_service_from"}
# No header has one, and passing over such lines makes a log quick to rule out.
_CLOCK = re.compile(r"\d:\d\d:\d\d")
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Row:
    line: int
    text: str
    cells: Mapping[str, str]  # by our column names
    headings: Mapping[str, str]  # the file's name for each
    # The file ends in this row, with no line end: in this column of ours, or (empty) in none of them.
    ends_in: str | None = None


@dataclass(frozen=True)
class Header:
    index: int
    separator: str
    headings: Sequence[str]
    places: Mapping[str, Sequence[int]]

    @property
    def is_prose(self) -> bool:
        """A sentence, or a command's options, can list column names too."""
        return self.index > 0 and any(len(heading.split()) > 8 for heading in self.headings)


def find_header(lines: Sequence[str], layout: Layout, chosen: Mapping[str, str]) -> Header:
    """The line, and the separator, under which the most columns are known."""
    candidates = (
        Header(index, separator, headings, layout.match(headings, chosen))
        for index, line in enumerate(lines[:HEADER_WITHIN_LINES])
        if not _CLOCK.search(line)
        for separator in SEPARATORS
        if (separator in line or separator == ",") and (headings := loose_cells(line, separator))
    )
    return max(
        candidates,
        key=lambda each: (len(each.places), len(each.headings)),
        default=Header(0, ",", [], {}),
    )


def read_rows(lines: Sequence[str], layout: Layout, landing: Landing) -> list[Row]:
    chosen = landing.options.columns
    layout.check_map(chosen)
    if len(lines) > MAX_TABLE_ROWS:
        raise Refusal(f"It has over {MAX_TABLE_ROWS:,} lines. Split it into smaller files.")
    header = find_header(lines, layout, chosen)
    places, headings = _accept(header, layout, landing)
    rows: list[Row] = []
    for index, text, cells in _split(lines, header):
        if _is_total(cells, places):
            continue
        if not _DIGIT.search(text) and _is_header(cells, header, layout, chosen):
            # Files joined end to end.
            header = Header(index, header.separator, cells, layout.match(cells, chosen))
            places, headings = _accept(header, layout, landing)
            continue
        landing.records_read += 1
        if any(line.count(header.separator) >= len(header.headings) - 1 > 0 for line in text.split("\n")[1:]):
            landing.notice(
                f"A quote on line {index + 1} takes in lines that look like rows. Check that it should."
            )
        try:
            named = _named(cells, header, places, layout)
            is_last = index + text.count("\n") == len(lines) - 1
            ends_in = _last_column(cells, places, rows[-1] if rows else None) if is_last else None
            rows.append(Row(index + 1, text, named, headings, ends_in))
        except ValueError as error:
            landing.reject(index + 1, str(error), text)
    return rows


def _last_column(cells: Sequence[str], places: Mapping[str, int], above: Row | None) -> str:
    """Our column in which a row with no line end stops. Raises ValueError if the row looks cut."""
    missing = [ours for ours, place in places.items() if place >= len(cells)]
    if missing and (above is None or any(above.cells.get(ours) for ours in missing)):
        raise ValueError(LOOKS_CUT)
    last = next((ours for ours, place in places.items() if place == len(cells) - 1), "")
    if last in _IDENTIFYING and above and is_shorter_form(cells[-1], above.cells.get(last, "")):
        raise ValueError(LOOKS_CUT)
    return last


def _accept(header: Header, layout: Layout, landing: Landing) -> tuple[dict[str, int], dict[str, str]]:
    """The place and the heading of each of our columns, if the header leaves no doubt."""
    shown = ", ".join(each[:40] for each in header.headings[:20] if each)
    if kind := layout.lookalike(header.headings):
        raise Refusal(f"It looks like `{kind}` input, not {layout.what}. Use `gpuledger ingest {kind}`.")
    for ours, theirs in landing.options.columns.items():
        if theirs and ours not in header.places:
            raise Refusal(f"--map {ours}={theirs}: there is no such column among: {shown}.")
    if missing := layout.missing(header.places):
        seen = f"Line {header.index + 1} has: {shown}" if header.places else "No line looks like a header"
        raise Refusal(
            f"It has no column for {', '.join(missing)}, which {layout.what} needs. {seen}. "
            f"Add a header line, or name your column with --map {missing[0]}=NAME."
        )
    for ours, (place, *others) in header.places.items():
        if others:
            raise Refusal(f"Two columns could be {ours} ({header.headings[place]!r}). Rename one of them.")
    places = {ours: each[0] for ours, each in header.places.items()}
    unread = [
        each[:40] for place, each in enumerate(header.headings) if each and place not in places.values()
    ]
    if unread:
        landing.notice(f"Columns not read: {', '.join(unread[:20])}. To use one, pass --map OURS=THEIRS.")
    return places, {ours: header.headings[place] for ours, place in places.items()}


def _split(lines: Sequence[str], header: Header) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's first line, its text and its cells. A row that cannot be split has no cells."""
    index = header.index + 1
    while index < len(lines):
        line, length = lines[index], 1
        if not _is_decoration(line, header):
            cells, length = _quoted_cells(lines, index, header.separator)
            yield index, "\n".join(lines[index : index + length]), cells
        index += length


def _is_decoration(line: str, header: Header) -> bool:
    is_full_row = (
        bool(_NO_COMMENT.match(line)) and line.count(header.separator) >= len(header.headings) - 1 > 0
    )
    return not is_full_row and _DECORATION.fullmatch(line) is not None


def _quoted_cells(lines: Sequence[str], index: int, separator: str) -> tuple[list[str], int]:
    """The cells of the row that starts here, and how many lines it takes."""
    line = lines[index]
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)], 1
    following = (lines[each] + "\n" for each in range(index, min(index + MAX_LINES_IN_ROW, len(lines))))
    reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return [cell.strip() for cell in next(reader)], reader.line_num
    except csv.Error:
        return [] if line.count('"') % 2 else loose_cells(line, separator), 1


def loose_cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _is_total(cells: Sequence[str], places: Mapping[str, int]) -> bool:
    host = cells[places["host"]] if places.get("host", len(cells)) < len(cells) else ""
    # A count of hosts may stand in the host column.
    label = next(filter(None, cells), "") if not host or host.isdigit() else host
    return _TOTAL.match(label) is not None


def _is_header(cells: Sequence[str], header: Header, layout: Layout, chosen: Mapping[str, str]) -> bool:
    if len(header.places) == 1:
        # What was taken for the header may be a title, such as `Hosts`.
        return list(map(fold, cells)) in (list(map(fold, header.headings)), ["host"], ["hostname"])
    found = layout.match(cells, chosen)
    return len(found) > 1 and not layout.missing(found)


def _named(cells: Sequence[str], header: Header, places: Mapping[str, int], layout: Layout) -> dict[str, str]:
    if not cells:
        raise ValueError("a quote is not closed")
    cells = _rejoin_host_list(list(cells), places.get("host"), header.separator)
    last = max(place for place, heading in enumerate(header.headings) if heading)
    if any(cells[len(header.headings) :]):
        if last not in (places.get("reason"), places.get("message")):
            raise ValueError(f"more cells than the header has; quote text that holds {header.separator!r}")
        cells[last:] = [f"{header.separator} ".join(filter(None, cells[last:]))]
    named = {ours: cells[place] for ours, place in places.items() if place < len(cells)}
    # An outage cut off before its end must not pass for an open one.
    if missing := layout.missing(named):
        raise ValueError(f"the row stops before its {missing[0]}")
    return {ours: named.get(ours, "") for ours in places}


def _rejoin_host_list(cells: list[str], place: int | None, separator: str) -> list[str]:
    """`gpu[01,03]` typed without quotes was split at its comma."""
    if place is not None and separator == "," and place < len(cells):
        depth = 0
        for end in range(place, len(cells)):
            depth += cells[end].count("[") - cells[end].count("]")
            if depth <= 0:
                return [*cells[:place], ",".join(cells[place : end + 1]), *cells[end + 1 :]]
    return cells
