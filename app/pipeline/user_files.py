"""Which files a job's user may have saved beside its output, so that they must not fail or clear a host."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.sources import reader_for
from gpuledger.models.errors import Refusal

_RECORDS = ("sacct", "slurm-events", "slurmctld", "k8s")


def mark_among_jobs(files: list[InputFile]) -> list[InputFile]:
    """The files, with `is_among_jobs` set. None is opened, unless some are another account's.

    A copy of a folder loses its owners, and a job's own folder holds mostly other files, so both count.
    """
    from gpuledger.ingest.sources.job_logs import has_job_name

    if not (outputs := {file for file in files if has_job_name(file)}):
        return files
    sizes, of_jobs = (Counter(file.path.parent for file in some) for some in (files, outputs))
    folders = {folder for folder, count in of_jobs.items() if 2 * count >= sizes[folder] - 1}
    top = min(sizes, key=lambda folder: len(folder.parts))
    has_top = all(folder.is_relative_to(top) for folder in sizes)

    def is_doubted(file: InputFile) -> bool:
        if (owner := _other_owner(file)) is None:
            return file.path.parent in folders
        # Whoever saved the scheduler's records at the top of it all is the operator, under another account.
        is_operators = has_top and owner in _record_owners(top)
        return not is_operators or (file.path.parent != top and file.path.parent in folders)

    return [
        replace(file, is_among_jobs=True) if file not in outputs and is_doubted(file) else file
        for file in files
    ]


def may_be_a_users(file: InputFile) -> bool:
    return file.is_among_jobs and (_other_owner(file) is not None or not _record_owners(file.path.parent))


def _other_owner(file: InputFile) -> int | None:
    """Its owner, unless that is root or this account."""
    # Reading it will report what is wrong with it.
    with suppress(OSError):
        if (owner := file.path.lstat().st_uid) not in (0, os.getuid()):
            return owner
    return None


def _record_owners(folder: Path) -> frozenset[int]:
    """Who saved a scheduler's records in it, as an operator does who gathers a cluster's files."""
    return _record_owners_at(folder, folder.stat().st_mtime_ns)


@lru_cache(maxsize=64)
def _record_owners_at(folder: Path, _modified_ns: int) -> frozenset[int]:
    from gpuledger.ingest.sources.job_logs import has_job_name

    owners = set()
    for file in (InputFile(path, str(path)) for path in folder.iterdir()):
        with suppress(OSError, Refusal):
            is_other = not has_job_name(file) and file.path.is_file()
            if is_other and any(reader_for(kind).recognises(file) for kind in _RECORDS):
                owners.add(file.path.lstat().st_uid)
    return frozenset(owners)
