import os
import random

import pytest

from gpuledger.app.pipeline.update import land_files, updating
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.errors import Refusal
from tests.ingest.tables import is_recognised, parse
from tests.support import at

FUZZ_CASES = int(os.environ.get("FUZZ_CASES", "150"))
HEADERS = {
    "outages": "host,start,end,cause,reason",
    "hosts": "host,gpus,rack,in_service_from",
    "checks": "host,time,check,result",
}
TROUBLE = [
    *(bytes([byte]) for byte in b'",;\t|\n\r\0\xff[]{}#:-/ 9'),
    *(
        text.encode()
        for text in ("²", "٣", "\\ud800", "1e999", "host", "total", "9" * 5000, "[" * 2000, "\ufeff")
    ),
    b"[1-99999999]",
    b"+99:99",
]


def table_rows(kind, chance):
    def moment(hours):
        return at(hours=hours).isoformat()

    for number in range(12):
        host, start = f"gpu{chance.randrange(4)}", chance.randrange(8)
        end = chance.choice(["", moment(start + chance.randrange(4))])
        causes = ["hw", "", "planned"]
        yield {
            "outages": f'{host},{moment(start)},{end},{chance.choice(causes)},"a,{end[:1]}"',
            "hosts": f"gpu{number},{chance.choice([4, 8])},r{start},{moment(-start)}",
            "checks": f"{host},{moment(start)},gemm,{chance.choice(['pass', 'fail'])}",
        }[kind]


def test_splitting_repeating_and_reordering_change_nothing(site):
    """Each seed fills two clusters of one ledger: one from whole files, one from shuffled pieces."""
    rounds = [[], []]
    for seed in range(6):
        chance = random.Random(seed)
        for kind, header in HEADERS.items():
            rows = list(table_rows(kind, chance))
            rounds[0].append((kind, f"whole{seed}", [header, *rows]))
            rows += chance.sample(rows, 5)
            chance.shuffle(rows)
            for piece in range(3):
                chance.choice(rounds).append((kind, f"split{seed}", [header, *rows[piece::3]]))
    for files in rounds:
        with updating(site.folder, site.settings) as batch:
            for number, (kind, cluster, lines) in enumerate(files):
                path = site.write(f"{number}.csv", "\n".join(lines))
                land_files(batch, kind, [str(path)], ReadOptions(cluster=cluster))
    for view, columns in {
        "outages": "host, started_at, ended_at, cause, reason, is_planned",
        "hosts": "host, gpus, rack, in_service_from",
        "events": "host, occurred_at, severity, message",
    }.items():
        query = f"select cluster[6:], {columns} from {view} where starts_with(cluster, $form) order by all"
        assert site.tuples(query, form="whole") == site.tuples(query, form="split") != []


def mutated(data, chance):
    for _ in range(chance.randint(1, 6)):
        start = chance.randrange(len(data) + 1)
        other = chance.randrange(len(data) + 1)
        piece = chance.choice([b"", chance.choice(TROUBLE), chance.choice(TROUBLE), data[other : other + 40]])
        data = data[:start] + piece + data[start + chance.choice([0, 0, 1, 5, 30]) :]
    return data


@pytest.mark.parametrize("kind", HEADERS)
def test_a_damaged_table_is_read_or_refused_and_never_crashes(kind):
    chance = random.Random(kind)
    samples = ["\n".join([HEADERS[kind], *list(table_rows(kind, chance))[:3]])]
    samples.append(samples[0].replace(",", ";").replace("2026-03-02T", "14/03/26 "))
    if kind == "checks":
        samples.append('{"host": "a", "time": 1772409600, "ok": true, "error": "x"}\n' * 3)
        samples.append('[\n {\n  "nodes": ["a", "b"],\n  "ts": "2026-03-02",\n  "rc": 1\n }\n]')
    endings = set()
    for _ in range(FUZZ_CASES):
        data = mutated(chance.choice(samples).encode(), chance)
        try:
            is_recognised(kind, data)
            _, landing = parse(kind, data)
            assert landing.records_rejected <= landing.records_read
            endings.add("read")
        except Refusal:
            endings.add("refused")
    assert endings == {"read", "refused"}
