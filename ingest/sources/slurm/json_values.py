"""What the JSON of all Slurm commands shares, across versions that spell values differently."""

import re
from typing import Any

import msgspec

from gpuledger.ingest.io.files import InputFile
from gpuledger.models.errors import Refusal

_OPENING = re.compile(r'^\s{0,80}\{\s*"', re.MULTILINE)
_DOCUMENT = msgspec.json.Decoder(dict[str, msgspec.Raw])


def opening(head: str) -> int | None:
    """Where the document starts: at the top, or under a pasted prompt."""
    match = _OPENING.search(head) if "{" in head else None
    return match.start() if match and "|" not in head[: match.start()].partition("\n")[2] else None


def document_items(file: InputFile, key: str, advice: str) -> list[msgspec.Raw]:
    """The members of one top-level list, not yet decoded."""
    text = file.document(advice).decode(errors="replace")
    try:
        document = _DOCUMENT.decode(text[opening(text[:65536]) : text.rfind("}") + 1])
        if "errors" in document and msgspec.json.decode(document["errors"]):
            raise Refusal(f"Slurm reported errors in it, so it may be incomplete. {advice}")
        return msgspec.json.decode(document[key], type=list[msgspec.Raw])
    except KeyError:
        raise Refusal(f"Its JSON has no {key!r} list. {advice}") from None
    except (msgspec.MsgspecError, RecursionError) as error:
        raise Refusal(f"Its JSON is damaged or cut short ({error}). {advice}") from None


def decoded(item: msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(item)
    except (msgspec.MsgspecError, RecursionError):
        return None


def value_at(value: Any, *path: str) -> Any:
    """Null where the path ends early. Newer versions wrap numbers as {set, infinite, number}."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict) and "number" in value:
        return value["number"] if value.get("set", True) and not value.get("infinite") else None
    return value


def text_at(value: Any, *path: str) -> str | None:
    found = value_at(value, *path)
    return (str(found).strip(" ") or None) if isinstance(found, str | int) else None


def list_at(value: Any, *path: str) -> list[Any]:
    """Newer versions have a list where older ones have one value."""
    found = value_at(value, *path)
    return found if isinstance(found, list) else [] if found is None else [found]
