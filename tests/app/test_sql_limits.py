"""`sql` within its time and memory."""

import json

import pytest

from gpuledger.app.sql.limits import Limits, bytes_in
from gpuledger.models.errors import Refusal
from gpuledger.queries.browse.user_sql import BATCH_ROWS
from tests.support import Site
from tests.support.faults import assert_one_message, outage

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("sql")).land(outage("a"))


def test_an_endless_query_is_stopped(lab):
    query = "select sum(hash(range)) from range(1000000000000000)"
    assert_one_message(lab.run("sql", query, "--max-time", "1s"), "after 1 s. Narrow it, or raise --max-time")


@pytest.mark.parametrize(
    "query",
    [
        "from range(50000000) order by hash(range)",
        "select len(range(8000000))",
        # Small for DuckDB, and large as Python's objects.
        "select range(1000) from range(10000)",
    ],
)
def test_a_query_that_needs_too_much_memory_is_stopped_and_spills_nothing(lab, query):
    assert_one_message(
        lab.run("sql", query, "--max-memory", "300MB"), "300 MB of memory. Narrow it, or raise --max-memory"
    )
    assert [path.name for path in lab.root.iterdir()] == ["ledger"]


def test_a_raised_limit_lets_the_query_finish(lab):
    assert lab.json("sql", "select len(range(8000000)) as n", "--max-memory", "3GB") == [{"n": 8_000_000}]


def test_a_result_that_would_not_fit_as_a_whole_is_printed(lab):
    query = "select range as n, 'é' as a, range as b from range(1000000)"
    result = lab.run("sql", query, "--format", "csv", "--max-memory", "300MB", "--max-time", "10m")
    assert result.stdout.splitlines() == ["n,a,b", *(f"{n},é,{n}" for n in range(1_000_000))], result.stderr


@pytest.mark.parametrize("count", [0, BATCH_ROWS + 1])
def test_batches_make_one_json_document(lab, count):
    text = lab.run("sql", f"select range as n from range({count})", "--format", "json").stdout
    assert text == json.dumps([{"n": n} for n in range(count)], indent=2) + "\n"


def test_a_long_table_repeats_its_headings(lab):
    lines = lab.run("sql", f"select range as n from range({BATCH_ROWS + 1})").stdout.splitlines()
    assert lines[-5:] == ["9999", "", "    n", "-----", "10000"]


def test_a_limit_that_is_none_is_refused_by_its_options_name():
    assert (bytes_in("1.5 GB"), bytes_in("512mib")) == (1_500_000_000, 2**29)
    for refused, option in (
        (lambda: bytes_in("8"), "--max-memory"),
        (lambda: Limits(60, bytes_in("1MB")), "--max-memory"),
        (lambda: Limits(0, bytes_in("1GB")), "--max-time"),
    ):
        with pytest.raises(Refusal, match=option):
            refused()
