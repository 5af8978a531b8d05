"""Mutated captures are read or refused, and nothing else. FUZZ_CASES sets how many are tried of each."""

import os
import random
import re
from contextlib import suppress

import pytest

from gpuledger.app.pipeline.update import land_file
from gpuledger.ingest.batch import Batch
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import reader_for
from gpuledger.models.errors import Refusal
from tests.ingest.slurm.support import SLURM

CASES = int(os.environ.get("FUZZ_CASES", "12"))
PIECES = [
    *(
        b"|",
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b'"',
        b"[",
        b"]",
        b"+",
        b",",
        b" ",
        b"",
        b"0",
        b"-1",
        b"null",
        b"{}",
    ),
    *(b"9" * 30, b"4294967295", b"Unknown", b"None assigned", b"0000-00-00T00:00:00", b"9999-12-31T23:59:59"),
    *(b"[1-999999999]", b"|" * 300, "٣é".encode(), b"2026-03-29T02:30:00", b"[]", b"true", b"1e999"),
]


def mutated(content, chance):
    tokens = re.split(rb'([|\n ,="]+)', content)
    for _ in range(chance.choice((1, 1, 2, 5, 20))):
        # The header is small, but decides the most.
        place = chance.randrange(min(len(tokens), chance.choice((40, 10**9, 10**9))))
        match chance.randrange(8):
            case 0:
                del tokens[place + 1 : place + chance.choice((3, 30, 10**9))]
            case 1 | 2:
                tokens[place] = chance.choice(tokens)
            case 3:
                tokens[place] += chance.choice(PIECES)
            case _:
                tokens[place] = chance.choice(PIECES)
    return b"".join(tokens)


@pytest.mark.parametrize("path", sorted(SLURM.iterdir()), ids=lambda path: path.name)
def test_a_mutated_file_is_read_or_refused(reader, path):
    kind = {"sacct": "sacct", "slurm": "slurmctld"}.get(path.name[:5], "slurm-events")
    original = reader.file(path).read_bytes()
    for seed in range(CASES):
        print("seed", seed)
        file = reader.file(mutated(original, random.Random(f"{path.name}{seed}")))
        assert reader_for(kind).recognises(file) in (True, False)
        with suppress(Refusal):
            landing = land_file(Batch(reader.connection), kind, file, ReadOptions(timezone="Europe/Berlin"))
            assert landing.records_rejected <= landing.records_read
