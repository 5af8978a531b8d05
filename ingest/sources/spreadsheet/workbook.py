"""A workbook's sheets as the lines that saving each as CSV would give."""

from collections import defaultdict
from io import BytesIO
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import polars as pl

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.sources.spreadsheet.sheet_markup import Place, seemingly_empty
from gpuledger.models.errors import Refusal
from gpuledger.models.limits import MAX_TABLE_BYTES

_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Every such cell holds a date and a time. A time alone is on the first day of one of Excel's two calendars.
_TIME_ALONE, _DATE_ALONE = r"^(?:1899-12-31|1904-01-01) (\d\d:)", r"^(\d{4}-\d\d-\d\d) 00:00:00$"


def starts_like_workbook(file: InputFile) -> bool:
    return next(file.unpacked(), b"").startswith((_ZIP, _OLD_EXCEL))


def is_workbook(file: InputFile) -> bool:
    """By its name too, since any zip archive starts like one."""
    return file.name.lower().endswith(_SUFFIXES) and starts_like_workbook(file)


def read_sheets(file: InputFile) -> dict[str, list[str]]:
    """Each visible sheet that is not empty, with one line for each of its rows."""
    # The engine of `polars.read_excel`, which would show hidden sheets and take `#REF!` for an empty cell.
    import fastexcel

    sheets = {}
    try:
        workbook = fastexcel.read_excel(content := _content(file))
        for name in workbook.sheet_names:
            sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.width:
                columns, errors = sheet.to_arrow_with_errors()
                formulas, merged = (
                    seemingly_empty(ZipFile(BytesIO(content)), name) if content.startswith(_ZIP) else ([], [])
                )
                left = sheet.selected_columns[0].absolute_index
                failed = [error.offset_position for error in errors.errors] if errors else []
                failed += [(row, column - left) for row, column in formulas]
                merged = [((a, b - left), (c, d - left)) for (a, b), (c, d) in merged]
                sheets[name] = _lines(_completed(pl.DataFrame(columns), failed, merged))
    except (fastexcel.FastExcelError, BadZipFile, ParseError, KeyError):
        raise Refusal(
            "It is a zip archive, or a workbook that is damaged or has a password. "
            "Unpack it, or save the sheet as CSV."
        ) from None
    return sheets


def _content(file: InputFile) -> bytes:
    if file.path.stat().st_size <= MAX_TABLE_BYTES and not file.is_compressed:
        content = file.path.read_bytes()
        parts = ZipFile(BytesIO(content)).infolist() if content.startswith(_ZIP) else []
        if sum(part.file_size for part in parts) <= MAX_TABLE_BYTES:
            return content
    raise Refusal(
        f"It is a workbook that is compressed again, or holds over {MAX_TABLE_BYTES // 1024**2} MiB. "
        "Save the sheet as CSV."
    )


def _completed(cells: pl.DataFrame, failed: list[Place], merged: list[tuple[Place, Place]]) -> pl.DataFrame:
    """An empty cell says something, such as that an outage is open. These say something else."""
    changes: dict[int, dict[int, str | None]] = defaultdict(dict)
    for row, column in failed:
        changes[column][row] = "#VALUE!"
    for (top, column), (bottom, right) in merged:
        if top < cells.height and 0 <= column < cells.width:
            value = changes[column].get(top) or cells.item(top, column)
            # A title or a heading is not repeated across, but a date may be both start and end.
            last = min(right, cells.width) if value and value[0].isdigit() else column
            for each in range(column, last + 1):
                changes[each] |= dict.fromkeys(range(top, min(bottom + 1, cells.height)), value)
    for column, values in changes.items():
        rows = [row for row in values if row < cells.height]
        if rows and 0 <= column < cells.width:
            cells.replace_column(column, cells.to_series(column).scatter(rows, [values[row] for row in rows]))
    return cells


def _lines(cells: pl.DataFrame) -> list[str]:
    """Unlike CSV, a line break in a cell starts no line, so that lines keep the sheet's row numbers."""
    cells = cells.select(pl.all().fill_null("").str.replace(_TIME_ALONE, "$1").str.replace(_DATE_ALONE, "$1"))
    quoted = (
        pl.when(cell.str.contains('[,"\r\n]'))
        .then('"' + cell.str.replace_all('"', '""') + '"')
        .otherwise(cell)
        for cell in map(pl.col, cells.columns)
    )
    return cells.select(pl.concat_str(quoted, separator=",")).to_series().to_list()
