"""The kinds of file that can be read. A module is imported only when its kind is asked for."""

from importlib import import_module
from typing import Protocol, cast

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.models.errors import Refusal

# `auto` asks them in this order, so the kinds with the loosest shape come last.
FILE_KINDS = {
    "k8s": "k8s",
    "metrics": "metrics",
    "sacct": "slurm.sacct",
    "slurm-events": "slurm.events",
    "slurmctld": "slurm.controller_log",
    "checks": "checks",
    "outages": "outages",
    "gpu-tools": "gpu_tools",
    "topology": "slurm.topology",
    "hosts": "inventory",
    "kernel": "kernel",
    "job-logs": "job_logs",
}
# These fail, clear or regroup hosts, and any job can print them.
NOT_FROM_JOBS = ("checks", "gpu-tools", "topology")


class FileReader(Protocol):
    def recognises(self, file: InputFile) -> bool:
        """Whether the file's start looks like this kind, even in a form that `read` would refuse."""

    def read(self, file: InputFile, landing: Landing) -> None:
        """Land the file, or raise a Refusal. The caller puts the file's name in front of its message."""


def reader_for(kind: str) -> FileReader:
    if kind not in FILE_KINDS:
        raise Refusal(f"{kind!r} is not a kind of file. Use auto or one of: {', '.join(sorted(FILE_KINDS))}.")
    return cast(FileReader, import_module(f"{__name__}.{FILE_KINDS[kind]}"))


def exact_kind(kind: str, file: InputFile) -> str:
    """The kind that reads the file. To a user, the output of a GPU tool is `checks` too."""
    if kind != "checks":
        return kind
    from gpuledger.ingest.sources.gpu_tools import holds_output

    return "gpu-tools" if holds_output(file) and not reader_for(kind).recognises(file) else kind


def recognise(file: InputFile, job: str | None = None) -> str | None:
    """Its kind. `job` is the one whose output it is said to be."""
    from gpuledger.ingest.sources.job_logs import is_named_for_a_job

    left_out = NOT_FROM_JOBS if job or is_named_for_a_job(file) else ()
    return next(
        (kind for kind in FILE_KINDS if kind not in left_out and reader_for(kind).recognises(file)), None
    )
