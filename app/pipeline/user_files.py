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


def mark_among_jobs(files: list[InputFile]) -> list[InputFile]:
    """The files, with `is_among_jobs` set. None is opened.

    A copy of a folder loses its owners, and a job's own folder holds mostly other files, so both count.
    """
    from gpuledger.ingest.sources.job_logs import has_job_name

    if not (outputs := {file for file in files if has_job_name(file)}):
        return files
    sizes, of_jobs = (Counter(file.path.parent for file in some) for some in (files, outputs))
    folders = {folder for folder, count in of_jobs.items() if 2 * count >= sizes[folder] - 1}
    return [
        replace(file, is_among_jobs=True)
        if file not in outputs and (file.path.parent in folders or _is_anothers(file))
        else file
        for file in files
    ]


def may_be_a_users(file: InputFile) -> bool:
    folder = file.path.parent
    return file.is_among_jobs and (_is_anothers(file) or not _is_export(folder, folder.stat().st_mtime_ns))


def _is_anothers(file: InputFile) -> bool:
    # Reading it will report what is wrong with it.
    with suppress(OSError):
        return file.path.lstat().st_uid not in (0, os.getuid())
    return False


@lru_cache(maxsize=64)
def _is_export(folder: Path, _modified_ns: int) -> bool:
    """Whether it holds Slurm's records too, as the folder does in which an operator gathers a cluster's."""
    from gpuledger.ingest.sources.job_logs import has_job_name

    for file in (InputFile(path, str(path)) for path in folder.iterdir()):
        with suppress(OSError, Refusal):
            is_other = not has_job_name(file) and file.path.is_file()
            if is_other and any(reader_for(kind).recognises(file) for kind in ("sacct", "slurm-events")):
                return True
    return False
