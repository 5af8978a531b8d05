"""Runs Slurm's commands, with output that does not depend on anyone's zone or time format."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import IO

from gpuledger.ingest.io.files import InputFile
from gpuledger.models.errors import Refusal
from gpuledger.models.settings.slurm import SlurmSource
from gpuledger.models.text.durations import format_duration

# Set through `env`, so that they also hold at the far end of a prefix such as ssh.
_ENVIRONMENT = ("env", "TZ=UTC", "SLURM_TIME_FORMAT=%s")
_NOT_FOUND = 127
_COMPLAINT_BYTES = 2_000


@contextmanager
def output_of(source: SlurmSource, *command: str) -> Iterator[InputFile]:
    """No argument needs quoting, so ssh may hand them to a shell. The output waits on disk."""
    with NamedTemporaryFile(prefix="gpuledger-") as output, TemporaryFile() as errors:
        status = _run(source, command, output, errors)
        errors.seek(0)
        complaint = errors.read(_COMPLAINT_BYTES).decode(errors="replace")
        if status == _NOT_FOUND:
            raise Refusal(
                f"{command[0]} was not found. Run gpuledger where Slurm's commands are on the PATH, "
                'or set command_prefix, such as ["ssh", "login1"].'
            )
        # sacctmgr can report an error and still exit with 0.
        if status or (complaint.strip() and not Path(output.name).stat().st_size):
            raise Refusal(
                f"{command[0]} failed: {_without_prefix(complaint, source) or f'exit status {status}'}. "
                f"Check that `{' '.join(command[:3])}` works for this user."
            )
        yield InputFile(Path(output.name), command[0], is_regular=False, encoding="utf-8")


def _run(source: SlurmSource, command: tuple[str, ...], output: IO[bytes], errors: IO[bytes]) -> int:
    try:
        process = subprocess.Popen(
            [*source.command_prefix, *_ENVIRONMENT, *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
    except (OSError, ValueError):
        raise Refusal("The first word of command_prefix cannot be run. Give one word per item.") from None
    try:
        return process.wait(source.timeout.total_seconds())
    except subprocess.TimeoutExpired:
        raise Refusal(
            f"{command[0]} gave no answer in {format_duration(source.timeout.total_seconds())}. "
            "Check that slurmctld and slurmdbd are up, or raise `timeout`."
        ) from None
    finally:
        if process.poll() is None:
            # The whole group, since a prefix may have started children.
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)


def _without_prefix(complaint: str, source: SlurmSource) -> str:
    secrets = {part for word in source.command_prefix[1:] for part in (word, word.partition("=")[2])}
    for secret in sorted((each for each in secrets if len(each) > 3), key=len, reverse=True):
        complaint = complaint.replace(secret, "...")
    return " ".join(complaint.split())[:400].rstrip(".")
