"""Seeded: the way that logs are cut up changes nothing, and damaged logs never crash a reader."""

import os
import random
from contextlib import suppress
from itertools import pairwise

import duckdb

from gpuledger.ingest.batch import Batch
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import job_logs, kernel
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from tests.ingest.kernel.support import UUID, events, load
from tests.support import FIXTURES, at

FUZZ_RUNS = int(os.environ.get("GPULEDGER_FUZZ_RUNS", "100"))
ENVELOPES = (
    lambda second, host: f"{at(seconds=second):%b %e %T} {host} kernel: ",
    lambda second, host: f"{at(seconds=second).isoformat()} {host} kernel: [{second}.250000] ",
    lambda second, host: f"{host}: [{at(seconds=second):%a %b %e %T %Y}] ",
)
SPLINTERS = (
    b"9" * 30,
    b"\0",
    b"\xff",
    b"\n",
    b"\r",
    b"[",
    b'"',
    b"{",
    b"-",
    b" " * 3000,
    b"[]",
    b"null",
    "٣".encode(),
)


def history(rng):
    """Identical lines stay in one group: a cut between them cannot be told from an overlap."""
    groups, second = [], 200
    for number in range(25):
        second += rng.choice([7, 100, 5000])
        host, pci = rng.choice(["n1", "n2"]), rng.choice(["0000:3b:00", "0000:86:00"])
        xid, switch = f"NVRM: Xid (PCI:{pci}): ", "nvidia-nvswitch0: SXid (PCI:0000:07:00.0): 20034, "
        bodies = rng.choice(
            [
                [
                    [f"NVRM: GPU at PCI:{pci}: {UUID}{number % 10}"],
                    [f"NVRM: GPU Board Serial Number: 1{number % 10}"],
                ],
                [[f"{xid}43, pid=1, Ch 00000008"] * rng.randint(1, 3)],
                [
                    [f"{xid}79, GPU has fallen off the bus."],
                    [f"NVRM: GPU {pci}.0: GPU has fallen off the bus."],
                ],
                [[f"{switch}Fatal, Link 4 LTSSM"], [f"{switch}Severity 1"], [f"{switch}Data {{0x1}}"]],
                [["Linux version 6.8.0 (x)"]],
                [["usb 1-1: new device"]],
            ]
        )
        groups += [(second, host, lines) for lines in bodies]
    return groups


def written(groups, envelope):
    return "".join(f"{envelope(second, host)}{line}\n" for second, host, lines in groups for line in lines)


def test_splitting_repeating_and_reordering_change_nothing(site):
    logs = {}
    for seed in range(6):
        rng = random.Random(seed)
        groups, envelope = history(rng), ENVELOPES[seed % 3]
        cuts = [0, *sorted(rng.sample(range(1, len(groups)), 5)), len(groups)]
        pieces = [written(groups[start:end], envelope) for start, end in pairwise(cuts)]
        overlap = written(groups[cuts[1] - 1 : cuts[3]], envelope)
        logs[f"whole {seed}"] = [written(groups, envelope)]
        logs[f"cut {seed}"] = rng.sample([*pieces, overlap, pieces[0]], 8)
        logs[f"mixed {seed}"] = rng.sample([written(groups, each) for each in ENVELOPES], 3)
    load(site, logs)
    for seed in range(6):
        columns = "host, occurred_at, kind, code, severity, pci, gpu_uuid, serial, message"
        whole, cut, mixed = (events(site, f"{form} {seed}", columns) for form in ("whole", "cut", "mixed"))
        assert len(whole) > 10
        assert cut == whole
        assert mixed == whole


def mutated(rng, samples):
    data = bytearray(rng.choice(samples))
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(len(data) + 1)
        other = rng.choice(samples)
        data[start : start + rng.choice([0, 1, 5, 60])] = rng.choice(
            [b"", rng.randbytes(2), rng.choice(SPLINTERS), other[rng.randrange(len(other)) :][:200]]
        )
    return bytes(data)


def test_damaged_logs_are_read_or_refused(tmp_path):
    samples = [
        path.read_bytes()
        for name in ("kernel", "job_logs")
        for path in sorted((FIXTURES / name).glob("[ekj][0-9]*"))
    ]
    connection = duckdb.connect()
    schema.bring_up_to_date(connection)
    batch, file = Batch(connection), InputFile(tmp_path / "log", "log")
    for seed in range(FUZZ_RUNS):
        rng = random.Random(seed)
        file.path.write_bytes(mutated(rng, samples))
        options = ReadOptions(
            timezone="Europe/Berlin",
            job="1",
            year=rng.choice([None, 2026]),
            boot_time=rng.choice([None, at()]),
        )
        for reader in (kernel, job_logs):
            with suppress(Refusal), batch.source("fuzz", str(seed), options) as landing:
                reader.recognises(file)
                reader.read(file, landing)
    batch.merge()
    assert len(batch.landings) > FUZZ_RUNS


def test_a_storm_is_one_incident_that_counts_every_line(site):
    line = "2026-03-02T00:{:02}:{:02}Z gpu01 kernel: NVRM: Xid (PCI:0000:3b:00): 119, Timeout, sequence {}\n"
    site.ingest(
        "kernel",
        site.write("storm.log", "".join(line.format(n // 600, n // 10 % 60, n) for n in range(6000))),
    )
    assert site.tuples("select count(*), sum(repeats) from events") == [(10, 6000)]
    assert site.tuples("select code, events, line from incidents") == [(119, 6000, 1)]
