"""A ledger of each format, saved by tests/tools/save_ledger.py. Every later version must pass these."""

import signal
import subprocess
import sys
import tarfile

import duckdb
import pytest

from gpuledger.app.pipeline.forget import forget
from gpuledger.app.pipeline.update import land_file, loading
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.ledger.schema import FORMAT_VERSION
from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.models.ledger.tables import landed_tables
from tests.support import FIXTURES, Site, at
from tests.support.troubles import lost_line
from tests.tools.save_ledger import MADE_UP

pytestmark = pytest.mark.slow

LOST_GPUS = "from incidents where is_fatal and code = 79"
# Only what docs/views.md calls stable.
FIGURES = {
    "select cluster, count(*) from hosts group by all": [
        ("lab", 8),
        ("listed", 2),
        ("pods", 6),
        ("scraped", 2),
    ],
    "select host, gpus, model, rack from hosts where cluster = 'listed'": [
        ("n1", 8, "H100", "r1"),
        ("n2", 8, "H100", "r1"),
    ],
    "select cluster, count(*), count(*) filter (outcome = 'failed') from jobs group by all": [
        ("lab", 43, 15),
        ("pods", 16, 7),
    ],
    "select job_id, cause, culprit_host, rule from jobs where job_id in ('8', '9')": [
        ("8", "hardware", "gpu01", "override"),
        ("9", "hardware", "gpu01", "job_output"),
    ],
    "select kind, occurred_at from events where cluster = 'listed'": [
        ("boot", at(days=2)),
        ("check", at(days=3, hours=1)),
        ("xid", at(days=1)),
    ],
    f"select cluster, host, started_at, cause {LOST_GPUS} and kind = 'xid'": [
        ("listed", "n1", at(days=1), "hardware"),
        ("scraped", "gpu01", at(minutes=40), "hardware"),
    ],
    "select cluster, count(*) from outages group by all": [
        ("lab", 14),
        ("listed", 1),
        ("pods", 3),
        ("scraped", 1),
    ],
    "select cluster, host, blocking_job_id from drains where drained_at > requested_at": [
        ("lab", "gpu06", "3"),
        ("lab", "gpu06", "38"),
        ("lab", "gpu07", "36"),
        ("pods", "gpu02", "default/evicted"),
        ("pods", "gpu04", "default/taint-evicted"),
        ("scraped", "gpu01", "ml/train-0"),
    ],
    "select host, started_at, cause from failures where cluster = 'listed'": [("n1", at(days=1), "hardware")],
    "select host, pci, fatal_incidents from gpus where cluster = 'listed'": [("n1", "0000:3b:00", 1)],
    "select kind, line, text from rejects": [("outages", 3, "n2,soon,,,")],
}


each_format = pytest.mark.parametrize("old", range(1, FORMAT_VERSION + 1), indirect=True)


@pytest.fixture
def old(site, request):
    """Of format 1, unless the test names another."""
    with tarfile.open(FIXTURES / f"ledgers/format_{getattr(request, 'param', 1)}.tar.xz") as archive:
        archive.extractall(site.root, filter="data")
    return site


def figures(site):
    return {query: sorted(site.tuples(query)) for query in FIGURES}


def availability(site):
    return site.json("availability", "--cluster", "listed")["availability"]


@each_format
def test_it_holds_its_figures_as_saved_and_when_derived_again(old):
    assert figures(old) == FIGURES
    # One day down, of two hosts' ten.
    assert availability(old) == pytest.approx(0.95)
    assert old.run("rebuild").returncode == 0
    assert figures(old) == FIGURES
    # The releases that saved them did not read the Xid in this node's condition.
    assert old.tuples(f"select cluster, host {LOST_GPUS} and kind != 'xid'") == [("pods", "gpu04")]


@each_format
def test_it_takes_a_further_ingest_and_knows_what_it_has(old):
    assert old.run("ingest", "sacct", FIXTURES / "slurm/sacct_parsable2_D.txt").returncode == 0
    assert figures(old) == FIGURES
    more = old.write("more.csv", "host,start,end\nn2,2026-03-07,2026-03-08\n")
    assert old.run("ingest", "outages", more, "--cluster", "listed").returncode == 0
    assert availability(old) == pytest.approx(0.9)


@each_format
def test_migrating_it_gives_the_landed_tables_of_a_new_ledger(old):
    """If this fails, a landed table has changed without a step in `MIGRATIONS`."""
    columns = "select table_name, column_name, data_type from duckdb_columns() where schema_name = 'landed'"
    assert set(old.land().tuples(columns)) == set(Site(old.root / "new").land().tuples(columns))


@pytest.mark.parametrize("old", range(2, FORMAT_VERSION + 1), indirect=True)
def test_it_keeps_its_corrections_and_the_copies_of_its_rows(old):
    forget(old.folder, old.settings, ["copy.csv"])
    assert availability(old) == pytest.approx(0.95)
    assert old.tuples("select source from landed.node_records") == [("outages",)]
    assert old.tuples("select pool from host_spans where host = 'n1' order by valid_from") == [
        ("old",),
        ("new",),
    ]
    assert old.tuples("select host, action from landed.statements") == [("n1", "repair")]
    assert old.tuples("select action from landed.corrections where action = 'forget'") == [("forget",)] * 2


@each_format
def test_its_job_errors_say_what_they_mean(old):
    meanings = old.land().tuples("select distinct meaning from job_errors where kind = 'cuda_ecc'")
    assert meanings == [("GPU memory had an error that ECC could not correct",)]


def test_its_job_output_is_replaced_when_read_again(old):
    file = InputFile(old.write("slurm-9.out", "KeyError: 'a'\n"), "slurm-9.out")
    with loading(old.folder, old.settings) as batch:
        land_file(batch, "job-logs", file, ReadOptions("lab", "UTC"))
    assert old.tuples("select kind from job_errors where job_id = '9'") == [("python_error",)]


def row_counts(site):
    tables = site.tuples("select table_name from duckdb_tables() where schema_name = 'landed'")
    names = {name for (name,) in tables} - {"meta", "loads", "corrections", "statements"}
    counts = {name: site.tuples(f"select count(*) from landed.{name}")[0][0] for name in names}
    return {name: count for name, count in counts.items() if count}


@each_format
def test_a_backup_of_it_is_restored_whole_and_each_row_gets_a_load(old):
    before, restored = row_counts(old), Site(old.root / "restored")
    assert old.run("backup", "backup").returncode == 0
    assert restored.run("restore", old.root / "backup").returncode == 0
    assert availability(restored) == pytest.approx(0.95)
    assert (figures(restored), row_counts(restored)) == (FIGURES, before)
    orphans = (
        f"(select source from landed.{each.name} anti join landed.loads using (load_id))"
        for each in landed_tables()
    )
    assert restored.tuples(" union ".join(orphans)) == []


@pytest.mark.parametrize(
    "step",
    ["models.ledger.migrations._add_loads", "app.pipeline.update._derive", "ingest.store.snapshots.publish"],
)
def test_a_migration_that_is_killed_is_done_again(old, step):
    module, _, name = f"gpuledger.{step}".rpartition(".")
    program = (
        f"import os, {module}, gpuledger.app.cli\n"
        f"{module}.{name} = lambda *_: os.kill(os.getpid(), 9)\n"
        "gpuledger.app.cli.main()"
    )
    before = row_counts(old)
    killed = subprocess.run([sys.executable, "-c", program, "--ledger", old.folder, "rebuild"], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert row_counts(old) == before
    assert availability(old) == pytest.approx(0.95)
    assert (figures(old), row_counts(old)) == (FIGURES, before)


def test_its_sources_can_be_continued_corrected_and_forgotten(old):
    def load(kind, text, **options):
        with loading(old.folder, old.settings) as batch:
            file = InputFile(old.write(kind, text), kind)
            return land_file(batch, kind, file, ReadOptions("listed", "UTC", **options))

    # From the top, since that release knew fewer messages.
    assert load("kernel", MADE_UP["kernel"] + lost_line("n2", at(days=3))).records_read == 3
    edited = load("outages", "host,start,end\nn1,2026-03-03,2026-03-03 12:00\n")
    assert any("unknown options" in notice for notice in edited.notices)
    assert old.tuples("select ended_at from outages where cluster = 'listed'") == [(at(days=1, hours=12),)]
    forget(old.folder, old.settings, ["kernel", "metrics"])
    assert old.tuples("select kind from events where cluster in ('listed', 'scraped')") == [("check",)]


def test_a_log_of_it_is_known_after_a_rotation_with_its_options(old):
    rotated = old.write("kern.log.1", MADE_UP["kernel"] + lost_line("n2", at(days=3)))
    with loading(old.folder, old.settings) as batch:
        landing = land_file(batch, "kernel", InputFile(rotated, "kern.log.1"), ReadOptions("listed"))
    assert (landing.records_read, landing.options.timezone) == (3, "UTC")


def test_the_impossible_times_that_it_kept_become_rejects(old):
    for path in {old.folder / "current", LedgerFolder(old.folder).working_file}:
        if path.exists():
            with duckdb.connect(path.resolve()) as saved:
                saved.execute(
                    """
                    update landed.kernel_lines set occurred_at = '2126-02-07'
                    where cluster = 'listed' and code = 79;
                    update landed.kernel_edges set seen_at = '2126-02-07'
                    where cluster = 'listed' and is_last;
                    update landed.attempts set started_at = '1970-01-02' where job_id = '9';
                    update landed.coverage set started_at = '1970-01-02' where cluster = 'lab'"""
                )
    assert old.run("rebuild").returncode == 0
    assert old.tuples("select last_at from clusters where cluster = 'listed'") == [(at(days=10),)]
    assert old.tuples("select year(first_at) from clusters where cluster = 'lab'") == [(2026,)]
    assert old.tuples("select job_id from jobs where job_id = '9'") == []
    assert old.tuples("select kind, reason from rejects where kind != 'outages' order by all") == [
        ("kernel", "its time is in the future"),
        ("sacct", "its time is before 1990"),
    ]
