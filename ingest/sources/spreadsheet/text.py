"""A table's file as lines of text or as rows, whatever saved it."""

import re
import unicodedata

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.spreadsheet.layout import Layout
from gpuledger.ingest.sources.spreadsheet.rows import Row, find_header, read_rows
from gpuledger.ingest.sources.spreadsheet.workbook import is_workbook, read_sheets, starts_like_workbook
from gpuledger.models.errors import Refusal
from gpuledger.models.limits import MAX_TABLE_BYTES

_HEAD_LINES = 100
_HEAD_ROWS_OF_SHEET = 15
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\x1a\u200b\u200e\u200f\ufeff]")


def head_lines(file: InputFile) -> list[str]:
    if is_workbook(file):
        return [line for lines in read_sheets(file).values() for line in lines[:_HEAD_ROWS_OF_SHEET]]
    return _cleaned("\n".join(file.head().split("\n", _HEAD_LINES)[:_HEAD_LINES])).split("\n")


def read_table(file: InputFile, layout: Layout, landing: Landing) -> list[Row]:
    """Of a workbook, the rows of every sheet that has the layout's columns."""
    if not starts_like_workbook(file):
        return read_rows(read_lines(file, landing), layout, landing)
    sheets = {name: list(map(_cleaned, lines)) for name, lines in read_sheets(file).items()}
    headers = {name: find_header(lines, layout, landing.options.columns) for name, lines in sheets.items()}
    if not headers:
        raise Refusal("It is empty. Export it again.")
    fitting = [
        name
        for name, header in headers.items()
        if not layout.missing(header.places)
        and not layout.lookalike(header.headings)
        # One known word, such as `Name`, does not make a cover sheet a table.
        and len(header.places) > 1
    ]
    # The nearest miss gives the most useful refusal.
    chosen = fitting or [max(headers, key=lambda name: len(headers[name].places))]
    if len(sheets) > 1:
        others = ", ".join(name for name in sheets if name not in chosen)
        landing.notice(f"Sheets read: {', '.join(chosen)}." + (f" Not read: {others}." if others else ""))
    return [row for name in chosen for row in read_rows(sheets[name], layout, landing)]


def read_lines(file: InputFile, landing: Landing) -> list[str]:
    data = bytearray()
    for block in file.in_any_encoding(landing.notice).blocks():
        data += block
        if len(data) > MAX_TABLE_BYTES:
            raise Refusal(f"It is over {MAX_TABLE_BYTES // 1024**2} MiB. Split it into smaller files.")
    lines = _cleaned(data.decode(errors="replace")).split("\n")
    if not any(line.strip() for line in lines):
        raise Refusal("It is empty. Export it again.")
    return lines


def _cleaned(text: str) -> str:
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).replace("\xa0", " ")
    return text.replace("\r", "\n")
