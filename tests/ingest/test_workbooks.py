from datetime import date, datetime, time
from io import BytesIO

import pytest
from xlsxwriter import Workbook

from gpuledger.ingest.sources.spreadsheet import workbook as workbook_module
from gpuledger.models.errors import Refusal
from tests.ingest.tables import parse, reasons, values
from tests.support import at

HEADER = ["host", "start", "end", "reason"]
TEN, NOON = datetime.fromisoformat("2026-03-02 10:00"), datetime.fromisoformat("2026-03-02 12:00")


def workbook(is_1904=False, **sheets):
    """A text that starts with `#` stands for a formula that ended in that error."""
    content = BytesIO()
    with Workbook(content, {"default_date_format": "m/d/yy h:mm", "date_1904": is_1904}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    if str(cell).startswith("#"):
                        sheet.write_formula(row, column, "=Z99", None, cell)
                    else:
                        sheet.write(row, column, cell)
            if name == "hidden":
                sheet.hide()
    return content.getvalue()


@pytest.mark.parametrize("is_1904", [False, True])
def test_dates_and_text_are_read_as_the_sheet_shows_them(is_1904):
    content = workbook(is_1904, log=[["Outages"], [], HEADER, ["gpu[01,03]", TEN, NOON, '显卡, "A"\nagain']])
    assert values("outages", content, "host", "started_at", "ended_at", "reason") == [
        (host, at(hours=10), at(hours=12), '显卡, "A"\nagain') for host in ("gpu01", "gpu03")
    ]


@pytest.mark.parametrize("is_1904", [False, True])
def test_a_date_and_times_of_day_may_be_in_separate_cells(is_1904):
    rows = [["host", "date", "start", "end"], ["a", date(2026, 3, 2), time(0), time(9, 30)]]
    found = values("outages", workbook(is_1904, log=rows), "started_at", "ended_at")
    assert found == [(at(), at(hours=9, minutes=30))]


def test_a_formulas_error_is_rejected_under_its_row_number_and_opens_no_outage():
    rows = [[], HEADER, ["a", TEN, NOON, "two\nlines"], ["b", TEN, "#REF!"], ["#NAME?", TEN, NOON]]
    assert values("outages", workbook(log=rows), "host") == [("a",)]
    assert [line for line, _ in reasons("outages", workbook(log=rows))] == [4, 5]


def test_a_merged_cell_counts_for_all_its_rows_and_a_formula_with_no_value_opens_no_outage():
    content = BytesIO()
    with Workbook(content, {"default_date_format": "m/d/yy h:mm"}) as book:
        book.add_worksheet("cover")
        sheet = book.add_worksheet("log")
        sheet.merge_range("C1:F2", "Outages")
        sheet.merge_range("E4:E5", "")
        for row, cells in enumerate([HEADER, ["a", TEN, NOON], ["b", TEN], ["c", TEN], ["d", TEN]], 2):
            sheet.write_row(row, 2, cells)
        sheet.write("C8", "e")
        sheet.merge_range("D8:E8", "2026-03-02")
        sheet.write_formula("E6", "=D6+1", None, "")
    assert values("outages", content.getvalue(), "host", "ended_at") == [
        ("a", at(hours=12)),
        ("b", at(hours=12)),
        ("d", None),
        ("e", at()),
    ]
    assert [line for line, _ in reasons("outages", content.getvalue())] == [6]


def test_every_visible_sheet_with_the_columns_is_read_and_the_others_are_named():
    sheets = {name: [HEADER, [name, TEN]] for name in ("march", "hidden", "april")}
    rows, landing = parse("outages", workbook(cover=[["Name", "Fleet log"]], blank=[], **sheets))
    assert [row["host"] for row in rows] == ["march", "april"]
    assert landing.notices == ["Sheets read: march, april. Not read: cover."]


def test_auto_reads_a_workbook_and_its_other_table_can_be_named(site):
    content = workbook(
        cover=[["Name", "Fleet log"], ["Owner", "Ops"]],
        fleet=[["node", "gpus"], ["gpu01", 8]],
        log=[HEADER, ["gpu01", TEN, NOON]],
    )
    path = site.write("fleet.xlsx", content)
    assert "(outages): 1 read" in site.run("ingest", "auto", path, "--tz", "UTC").stderr
    site.ingest("hosts", path)
    assert site.tuples("select host, gpus from hosts") == [("gpu01", 8)]


def test_a_workbook_that_lacks_a_column_or_is_too_large_is_refused(monkeypatch):
    content = workbook(cover=[["Fleet log"]], log=[["host", "start"], *[["a", TEN]] * 1000])
    with pytest.raises(Refusal, match="no column for end"):
        parse("outages", content)
    monkeypatch.setattr(workbook_module, "MAX_TABLE_BYTES", len(content))
    with pytest.raises(Refusal, match="holds over"):
        parse("outages", content)
