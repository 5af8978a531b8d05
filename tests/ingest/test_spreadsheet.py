"""The table reader, as seen through outage lists."""

import pytest

from gpuledger.ingest.sources.spreadsheet import cells
from gpuledger.models.errors import Refusal
from tests.ingest.tables import is_recognised, parse, reasons, values
from tests.support import at

HEADER = "host,start,end,cause,reason\n"
ROWS = "gpu01,2026-03-02 10:00,2026-03-14 12:00,hardware,Lüfter\ngpu02,2026-03-03 08:00,,driver,GSP\n"
CLEAN = HEADER + ROWS
SAVED_AS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "quotes and spaces": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "Markdown": "```\n|"
    + (HEADER + "---,---,---,---,---\n" + ROWS).replace(",", " | ").replace("\n", "|\n|"),
    "title and totals": f"sep=,\nOutages by host,,\n\n{CLEAN},,,,\nTotal,2,,,\n# checked\n",
    "other names": "Server Name,Down Since,RESTORED_AT,Root cause,Description\n" + ROWS,
    "two files joined": HEADER
    + ROWS.split("\n")[0]
    + "\nend,start,host,reason,cause\n,2026-03-03 08:00,gpu02,GSP,driver",
    "day first": CLEAN.replace("2026-03-02", "02/03/2026").replace("2026-03-14", "14/03/2026"),
    "month first": CLEAN.replace("2026-03-02", "3/2/26").replace("2026-03-14", "3/14/26"),
    "dates beside times": "host,Start date,Start time,End date,End time,cause,reason\n"
    + ROWS.replace(" ", ",").replace(",,", ",,,"),
    "a ticket column": "ticket," + HEADER + "".join(f"#47,{row}\n" for row in ROWS.splitlines()),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it_reads_like_a_clean_one(form):
    rows, landing = parse("outages", SAVED_AS[form])
    assert rows == parse("outages", CLEAN)[0]
    assert (landing.records_read, landing.records_rejected) == (2, 0)
    assert is_recognised("outages", SAVED_AS[form])


def test_a_sentence_that_lists_column_names_is_not_recognised():
    assert not is_recognised(
        "outages",
        "Notes\nEvery night we ask the server for the columns cluster,node,start,end,reason\n",
    )


def test_map_names_a_column_and_outranks_a_known_name():
    text = "Asset #,node,start,end\ngpu01,7,2026-03-02,\n"
    assert values("outages", text, "host", columns={"host": "asset #"}) == [("gpu01",)]


def test_a_heading_that_says_utc_outranks_the_zone():
    text = "host,Start (UTC),end\ngpu01,2026-03-02 10:00,2026-03-02 12:00\n"
    found = values("outages", text, "started_at", "ended_at", timezone="Europe/Berlin")
    assert found == [(at(hours=10), at(hours=11))]


def test_the_date_order_option_settles_what_the_file_does_not():
    text = "host,start,end\ngpu01,03/02/2026,\n"
    assert values("outages", text, "started_at", date_order="mdy") == [(at(),)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("host,start,end\na,03/02/2026,\n", {}, "Line 2: .*--date-order"),
        ("host,start,end\na,25/02/2026,02/26/2026\n", {}, "day first"),
        ("host,start,end\na,25/02/2026,\nb,01/02/2026,\n", {"date_order": "mdy"}, "day first"),
        ("host,start,cause\na,2026-03-02,user\n", {}, "no column for end.*--map end="),
        (ROWS, {}, "No line looks like a header"),
        ("host,start,end,Start\n", {}, "Two columns"),
        (CLEAN, {"columns": {"host": "Asset"}}, "no such column among: host, start"),
        (CLEAN, {"columns": {"Asset": "host"}}, "OURS is one of"),
        ("JobID|NodeList|Start|End|State\n1|a|2026-03-02|2026-03-03|FAILED\n", {}, "ingest sacct"),
        (b"PK\x03\x04 and the rest of a workbook", {}, "damaged or has a password"),
        ("\n\n", {}, "empty"),
        ("host,start,end\na,yesterday,\n", {}, "No record could be read.*Line 2"),
    ],
)
def test_a_table_that_leaves_doubt_is_refused_with_the_fix(text, options, message):
    with pytest.raises(Refusal, match=message):
        parse("outages", text, **options)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("gpu03,2026-03-02", "stops before its end"),
        ('gpu03,2026-03-02,,,"no end', "quote is not closed"),
        (",2026-03-02,,,", "host is empty"),
        ("rack 7,2026-03-02,,,", "not a host name"),
        ("all,2026-03-02,,,", "not a host name"),
        ("gpu03,2026-03-02,#VALUE!,,", "end: '#VALUE!'"),
    ],
)
def test_a_bad_row_is_rejected_alone(row, reason):
    rows, landing = parse("outages", f"{HEADER}{row}\n{ROWS}")
    assert [each["host"] for each in rows] == ["gpu01", "gpu02"]
    assert [(each["line"], reason in each["reason"]) for each in landing.rejects] == [(2, True)]


def test_text_keeps_its_commas_quotes_and_line_breaks():
    text = (
        HEADER + 'a,2026-03-02,,,"one\n""two"""\nb,2026-03-02,,,fan, PSU\nc,2026-03-02,,,3.5" disk\nd,,,,\n'
    )
    assert values("outages", text, "reason") == [('one\n"two"',), ("fan, PSU",), ('3.5" disk',)]
    assert reasons("outages", text) == [(6, "the start is empty")]


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        (HEADER + 'a,2026-03-02,,,"one\nb,2026-03-02,,,two"\n', "quote on line 2"),
        ("host,start,end,Ursache\na,2026-03-02,,x\n", "not read: Ursache"),
        ("host,start,end\na,26/03/02,\n", "read as 2002-03-26"),
        ("host,start,end\na,2026-03-02,2026-03-02\n", "means 00:00"),
        (CLEAN.encode("cp1252"), "read as cp1252"),
    ],
)
def test_an_assumption_is_said_aloud(text, notice):
    assert notice in " ".join(parse("outages", text)[1].notices)


def test_host_lists_cannot_multiply_past_the_limit(monkeypatch):
    monkeypatch.setattr(cells, "MAX_TABLE_ROWS", 150)
    with pytest.raises(Refusal, match="Split it"):
        parse("outages", HEADER + "n[1-100],2026-03-02,,,\n" * 2)
