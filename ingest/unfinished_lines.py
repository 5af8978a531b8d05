"""A last line with no line end: an editor left it so, or the file was cut there.

Where a cut would only shorten a value, the record is kept, and loses to a whole copy of it. Where a cut
would make it pass for another record, as `gpu1` for `gpu12`, it is rejected if it looks cut.
"""

import re

LOOKS_CUT = "the file seems to be cut off in this line; if the line is whole, add a line end"
MAY_BE_CUT = "Its last line has no line end. If the file was cut off there, load a whole copy."


def is_shorter_form(cell: str, above: str) -> bool:
    """Whether a name or a time is written like the start of the one above it."""
    own, other = (re.sub(r"\d", "0", text.strip()) for text in (cell, above))
    return own != other and other.startswith(own)
