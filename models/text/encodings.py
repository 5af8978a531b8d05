"""The encodings that input may come in."""

import codecs
from collections.abc import Sequence

from gpuledger.models.errors import Refusal

# A detector rules UTF-8 out for one bad byte, so logs are offered only these.
UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What Windows saves in. With more of its Latin pages on offer, short French passes for Polish.
CODE_PAGES = ("cp1252", "cp1251", "gb18030", "big5hkscs", "cp932", "cp949")


def detect_encoding(sample: bytes, candidates: Sequence[str]) -> str:
    """The candidate that fits best. ASCII and binary data count as UTF-8."""
    import chardet

    found = chardet.detect(
        sample, include_encodings=candidates, no_match_encoding="utf-8", compat_names=False
    )
    return found["encoding"] or "utf-8"


def encoding_named(name: str) -> str:
    """Python's own spelling of an encoding's name."""
    try:
        b"\xe9".decode(name, "replace")
    except (LookupError, ValueError):
        raise Refusal(f"{name!r} is not an encoding. Use a name such as utf-8, cp1252 or gbk.") from None
    return codecs.lookup(name).name
