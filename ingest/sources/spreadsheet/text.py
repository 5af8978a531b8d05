"""A table's bytes as lines of text, whatever saved it."""

import re
import unicodedata

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.models.errors import Refusal
from gpuledger.models.limits import MAX_TABLE_BYTES

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\x1a\u200b\u200e\u200f\ufeff]")


def is_workbook(file: InputFile) -> bool:
    return file.name.lower().endswith(_WORKBOOK_SUFFIXES) and _starts_like_workbook(file)


def _starts_like_workbook(file: InputFile) -> bool:
    return next(file.chunks(), b"").startswith(_WORKBOOK_MAGIC)


def head_lines(file: InputFile) -> list[str]:
    return _lines(file.head())


def read_lines(file: InputFile, landing: Landing) -> list[str]:
    if _starts_like_workbook(file):
        raise Refusal(
            "It is a workbook or a zip archive. Save the sheet as text (File > Save As > CSV UTF-8) "
            "and load that."
        )
    data = bytearray()
    for block in file.in_any_encoding(landing.notice).blocks():
        data += block
        if len(data) > MAX_TABLE_BYTES:
            raise Refusal(f"It is over {MAX_TABLE_BYTES // 1024**2} MiB. Split it into smaller files.")
    lines = _lines(data.decode(errors="replace"))
    if not any(line.strip() for line in lines):
        raise Refusal("It is empty. Export it again.")
    return lines


def _lines(text: str) -> list[str]:
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).replace("\xa0", " ")
    return text.replace("\r", "\n").split("\n")
