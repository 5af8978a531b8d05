"""`record`, from the command line."""

from datetime import UTC, datetime

import pytest

from gpuledger.app.pipeline.forget import forget
from gpuledger.app.pipeline.overrides import record_override
from gpuledger.app.pipeline.statements import Statement, record_statement, withdraw_statement
from gpuledger.models.errors import Refusal
from gpuledger.models.settings import Settings
from gpuledger.queries.audit import audit_entries
from gpuledger.queries.browse.host import HostSpan, host_history
from tests.queries.history import down, fleet, hosts
from tests.support import Site, at

pytestmark = pytest.mark.slow

OUTAGES = "select cluster, host, is_planned from outages order by all"
SPAN = ("--from", "2026-03-02 10:00", "--to", "2026-03-02 14:00", "--tz", "Europe/Berlin")


def state(site, statement, names="h1", cluster=None, notify=print):
    with site.open() as ledger:
        return record_statement(ledger, site.settings, statement, names, cluster, datetime.now(UTC), notify)


def test_maintenance_outlasts_a_rebuild_a_reload_and_a_restore_until_it_is_undone(site):
    listed = site.write("outages.csv", "host,start,end\nh[1-2],2026-03-02 10:00,2026-03-02 12:00\n")
    site.land(*fleet("h[1-2]")).ingest("outages", listed, cluster="lab")
    said = site.run("record", "maintenance", "H1", *SPAN, "--note", "Firmware", env={"SUDO_USER": "ana"})
    assert "h1: Maintenance from 2026-03-02 09:00:00 to 2026-03-02 13:00:00 UTC." in said.stdout, said.stderr
    assert site.run("rebuild").returncode == 0
    site.ingest("outages", listed, cluster="lab")
    assert site.run("backup", site.root / "backup").returncode == 0
    restored = Site(site.root / "restored")
    assert restored.run("restore", site.root / "backup").returncode == 0
    assert restored.tuples(OUTAGES) == [("lab", "h1", True), ("lab", "h2", False)]

    undo = said.stdout.split()[-3:]
    assert restored.run(*undo, "--note", "Wrong day", env={"SUDO_USER": "bo"}).returncode == 0
    assert restored.tuples(OUTAGES) == [("lab", "h1", False), ("lab", "h2", False)]
    undone, made = restored.json("audit")
    assert [(each["user"], each["change"], each["host"]) for each in (made, undone)] == [
        ("ana", "maintenance", "h1"),
        ("bo", "undo", "h1"),
    ]
    assert made["id"] == undo[-1] and made["reason"].endswith("Firmware")
    assert made["id"] in undone["reason"] and undone["reason"].endswith("Wrong day")
    assert "already withdrawn" in restored.run(*undo).stderr


def test_an_outage_is_stated_or_struck_out_and_a_repair_is_on_the_timeline(site):
    site.land(*fleet("h[1-2]"), *down(600, 660))
    for arguments in (
        ("outage", "h1", *SPAN, "--void"),
        ("outage", "h2", *SPAN, "--cause", "driver"),
        ("repair", "h2", "--step", "power-cycle", "--at", "2026-03-02T13:00Z"),
    ):
        result = site.run("record", *arguments, "--note", "Ticket 812")
        assert (result.returncode, result.stderr) == (0, "")
    assert site.tuples("select host, started_at, cause, reason from outages") == [
        ("h2", at(hours=9), "driver", "Ticket 812")
    ]
    with site.open() as ledger:
        [event] = host_history(ledger, HostSpan("lab", "h2", at(), at(1))).events
    assert (event["occurred_at"], event["what"]) == (at(hours=13), "Repair (power-cycle): Ticket 812")
    assert "command line" not in site.run("doctor", "--format", "json").stdout


def test_a_statement_finds_a_host_by_its_alias_and_says_when_nothing_observed_it(site):
    site.settings = Settings(aliases={"old": "h1"})
    site.land(*fleet(), *down(0, 1, "old"))
    notices = []
    entry = state(site, Statement("outage", at(hours=23), at(2), "PDU"), "old", notify=notices.append)
    assert entry["host_list"] == "h1"
    assert "No source gives the state of h1" in notices[0]


def test_a_namesake_in_another_cluster_is_left_alone(site):
    site.land(*fleet())
    state(site, Statement("outage", at(), at(1), "PDU"))
    site.land(*fleet(), cluster="other")
    assert site.tuples(OUTAGES) == [("lab", "h1", False)]


def test_a_statement_follows_its_host_to_the_right_cluster_and_can_still_be_undone(site):
    listed = site.write("outages.csv", "host,start,end\nh1,2026-03-02 10:00,2026-03-02 12:00\n")
    site.ingest("outages", listed, cluster="lba")
    entry = state(site, Statement("maintenance", at(), at(1), "Firmware"))
    site.ingest("outages", listed, cluster="lab")
    assert site.tuples("select cluster from clusters") == [("lab",)]
    assert site.tuples(OUTAGES) == [("lab", "h1", True)]
    with site.open() as ledger:
        withdraw_statement(ledger, site.settings, entry["correction_id"], None, datetime.now(UTC), print)
    assert site.tuples(OUTAGES) == [("lab", "h1", False)]


def test_what_cannot_be_meant_is_refused_and_leaves_no_trace(site):
    site.land(*hosts("h[1-2]")).land(*hosts("h2"), cluster="other")
    good = Statement("outage", at(), at(1), "PDU")
    for statement, names, cluster, says in (
        (good, "h[1,8-9]", None, r"No source names h\[8-9\]"),
        (good, "h2", None, "could be h2 in lab, h2 in other"),
        (good, "h1", "other", "No source names h1"),
        (good, "h1", "lba", "no cluster 'lba'"),
        (good, "h[1-", None, "not a complete host list"),
        (good, "", None, "at least one host"),
        (Statement("outage", at(), at(1), " "), "h1", None, "note is empty"),
        (Statement("void", at(1), at(), "x"), "h1", None, "ends before it starts"),
        (Statement("void", at(-20_000), at(), "x"), "h1", None, "before 1990"),
        (Statement("repair", at(30_000), at(30_000), "x", step="rma"), "h1", None, "in the future"),
        (Statement("maintenance", at(), at(30_000), "x"), "h1", None, "Check the year"),
    ):
        with pytest.raises(Refusal, match=says):
            state(site, statement, names, cluster)
    with site.open() as ledger:
        with pytest.raises(Refusal, match="no statement with the id"):
            withdraw_statement(ledger, site.settings, "abc", None, at(), print)
        assert audit_entries(ledger) == []


def test_an_override_stays_with_its_own_attempt(site):
    header = "JobID|State|ExitCode|Submit|Start|End|NodeList\n"
    row = "7|FAILED|1:0|2026-03-02T0{0}:00:00|2026-03-02T0{0}:00:00|2026-03-02T0{0}:50:00|h{0}\n".format
    overridden = "select cluster, attempt, culprit_host from jobs where rule = 'override'"
    site.settings = Settings(aliases={"h2": "gpu2"})
    site.ingest("sacct", site.write("other.txt", header + row(9)), cluster="other")
    site.ingest("sacct", path := site.write("own.txt", header + row(2) + row(3)), cluster="own")
    with site.open() as ledger:
        record_override(ledger, site.settings, "7", "own", 1, "hardware", "gpu2", "riser", print)
    site.ingest("sacct", path, cluster="own", timezone="Europe/Berlin")
    assert site.tuples(overridden) == [("own", 1, "gpu2")]
    site.settings = Settings(aliases={"h2": "n2", "gpu2": "n2"})
    assert site.land().tuples(overridden) == [("own", 1, "n2")]
    forget(site.folder, site.settings, [str(path)])
    assert site.tuples(overridden) == []


def test_an_override_follows_its_job_to_the_right_zone_and_cluster(site):
    header = "JobID|State|ExitCode|Submit|Start|End|NodeList\n"
    row = "1|FAILED|1:0|2026-03-02T09:00:00|2026-03-02T09:00:00|2026-03-02T10:00:00|h1\n"
    path = site.write("sacct.txt", header + row)
    site.ingest("sacct", path)
    site.run("override", "1", "--cause", "hardware", "--host", "h1", "--note", "riser").check_returncode()
    for cluster, options in (("default", {}), ("lab", {"cluster": "lab"})):
        site.ingest("sacct", path, timezone="Asia/Kolkata", **options)
        assert site.tuples("select cluster, cause, culprit_host from jobs") == [(cluster, "hardware", "h1")]
    assert site.tuples("select cluster, host from hosts") == [("lab", "h1")]
