"""One spelling for PCI addresses."""

import re

_ADDRESS = re.compile(r"(?:PCI:)?([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})(?:\.[0-7])?", re.IGNORECASE)


def normalise_pci(text: str) -> str | None:
    """Lower-case `domain:bus:device`, or None when a part is missing. GPUs can differ in any one part."""
    match = _ADDRESS.fullmatch(text.strip())
    return f"{int(match[1], 16):04x}:{match[2]}:{match[3]}".lower() if match else None
