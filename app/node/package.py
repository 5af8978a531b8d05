"""The node package: a zip that Python runs as it is."""

import io
import zipfile
from importlib.metadata import distribution, version
from pathlib import Path

import gpuledger
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import refuse_text_output

_FILES = (
    *("app/node/commands.py", "app/node/main.py", "app/node/gate.sh", "ingest/node/**/*.py"),
    *("models/errors.py", "models/ledger/storage.py", "models/rules/xids.csv", "models/text/durations.py"),
)
# Any Python can read this much.
_MAIN = """import sys

if sys.version_info < (3, 9):
    sys.exit("gpuledger-node needs Python 3.9 or later. Name one, as in: python3.11 " + sys.argv[0])
from gpuledger.app.node.main import main

main({version!r})
"""


def write_node_package(path: Path) -> int:
    """Returns its size."""
    refuse_text_output(path)
    try:
        path.touch(0o755)
        return path.write_bytes(_node_package())
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror}. Choose a file in a writable folder.") from None


def _node_package() -> bytes:
    """The same bytes for the same code, so that configuration management sees no change."""
    root = Path(gpuledger.__file__).parent
    own = {path.relative_to(root) for pattern in _FILES for path in root.glob(pattern)}
    own |= {folder / "__init__.py" for path in own for folder in path.parents}
    members = {f"gpuledger/{path}": (root / path).read_bytes() for path in own}
    # Its licence is at its head.
    members["pynvml.py"] = distribution("nvidia-ml-py").locate_file("pynvml.py").read_text().encode()
    members["__main__.py"] = _MAIN.format(version=version("gpuledger")).encode()
    package = io.BytesIO()
    package.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(package, "a") as archive:
        for name, content in sorted(members.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return package.getvalue()
