"""The cells of an .xlsx sheet that only seem empty. fastexcel does not tell of them."""

import re
from functools import reduce
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

# Row and column, from 0.
Place = tuple[int, int]
_MAY_HAVE_ANY = re.compile(rb"mergeCell|[<:]f[ >]")


def seemingly_empty(archive: ZipFile, sheet: str) -> tuple[list[Place], list[tuple[Place, Place]]]:
    """The formulas that were saved with no value, and the first and last cell of each merged range."""
    if "xl/workbook.xml" not in archive.namelist() or not _MAY_HAVE_ANY.search(text := _xml(archive, sheet)):
        return [], []
    root = fromstring(text)
    formulas = [
        _place(cell.attrib["r"])
        for cell in root.iterfind(".//{*}c[@r]")
        if cell.find("{*}f") is not None and not _has_value(cell)
    ]
    ranges = (each.attrib["ref"].split(":") for each in root.iterfind(".//{*}mergeCell"))
    return formulas, [(_place(corners[0]), _place(corners[-1])) for corners in ranges]


def _has_value(cell: Element) -> bool:
    value = cell.findtext("{*}v")
    # Only a text can be worked out to be empty.
    return bool(value) or (value == "" and cell.get("t") == "str")


def _xml(archive: ZipFile, sheet: str) -> bytes:
    listed = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    names = next(each.attrib for each in listed if each.get("name") == sheet)
    link = next(value for name, value in names.items() if name.endswith("}id"))
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _place(name: str) -> Place:
    letters = name.rstrip("0123456789")
    column = reduce(lambda number, letter: 26 * number + ord(letter) - ord("@"), letters.upper(), 0)
    return int(name[len(letters) :]) - 1, column - 1
