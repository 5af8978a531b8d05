"""The simulator's own consistency, and its files as the real parsers read them."""

import csv
from collections import defaultdict
from dataclasses import replace
from datetime import datetime

import pytest

from gpuledger.app.demo import Scenario, load, replace_with_simulation, simulate
from gpuledger.models.errors import Refusal
from gpuledger.models.fleet.hostlist import expand
from tests.support import T0, Site

SMALL = Scenario(seed=3, hosts=16, days=10, until=T0, failures_per_1000_host_days=60)
TINY = Scenario(seed=1, hosts=8, days=1, until=T0)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("demo"))
    site.files = site.root / "files"
    site.truth = simulate(SMALL, site.files)
    site.landings = load(site.files, site.folder, site.settings)
    return site


def fill(site, scenario=TINY):
    replace_with_simulation(scenario, site.folder, site.settings, print, print)


def table(path):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="|"))


def attempts(folder):
    return [row for row in table(folder / "sacct.txt") if "." not in row["JobID"]]


def test_the_parsers_read_every_file_and_reject_nothing(fleet):
    kinds = {"hosts", "sacct", "slurm-events", "slurmctld", "kernel", "metrics", "checks", "job-logs"}
    assert {landing.kind for landing in fleet.landings if landing.rows_kept} == kinds
    assert sum(landing.records_rejected for landing in fleet.landings) == 0
    assert fleet.tuples("select cluster, count(*), sum(gpus) from hosts group by all") == [("demo", 16, 128)]
    assert fleet.tuples("select count(*) from jobs") == [(len(attempts(fleet.files)),)]
    with fleet.open() as ledger:
        assert ledger.meta("simulated_clusters") == "demo"


def test_the_truth_names_attempts_of_the_ledger_and_their_own_hosts(fleet):
    hosts = {(row["JobID"], row["Submit"]): row["NodeList"] for row in attempts(fleet.files)}
    in_ledger = set(fleet.tuples("select job_id, submitted_at from jobs"))
    for failure in fleet.truth["failed_attempts"]:
        assert (failure["job_id"], datetime.fromisoformat(failure["submitted_at"])) in in_ledger
        assert set(failure["culprit_hosts"]) <= set(
            expand(hosts[failure["job_id"], failure["submitted_at"][:19]])
        )
    assert {failure["cause"] for failure in fleet.truth["failed_attempts"]} >= {"hardware", "driver", "user"}


def test_the_set_pieces_show_in_the_ledger(fleet):
    def count(sql, **parameters):
        return fleet.tuples(f"select count(*) from {sql}", **parameters)[0][0]

    rack = fleet.truth["rack_outage"]
    cut = datetime.fromisoformat(rack["started_at"])
    down = (
        "outages where started_at <= $cut + interval 6 minute "
        "and coalesce(ended_at > $cut, true) and host in $hosts"
    )
    assert count(down, cut=cut, hosts=rack["hosts"]) >= len(rack["hosts"])
    assert count("outages where is_planned") > 0
    assert count("events where kind = 'ecc_corrected'") > 0
    assert count("drains where drained_at is null and requested_at <= $end - interval 3 day", end=T0) == 1
    assert count("events where kind = 'fallen_off_bus'") >= 5
    assert (
        count("events where kind = 'driver_load' and contains(message, $bad)", bad=fleet.truth["bad_driver"])
        > 0
    )


@pytest.mark.parametrize("seed", range(4))
def test_no_gpu_is_booked_twice_and_no_job_runs_on_a_host_that_is_out(tmp_path, seed):
    simulate(replace(SMALL, seed=seed, days=4, failures_per_1000_host_days=400), tmp_path)
    changes = defaultdict(list)
    for row in attempts(tmp_path):
        if row["Start"] != "Unknown":
            hosts = expand(row["NodeList"])
            gpus = int(row["AllocTRES"].split(",")[1].removeprefix("gres/gpu=")) // len(hosts)
            for host in hosts:
                changes[host] += [(row["Start"], gpus), (row["End"], -gpus)]
    for row in table(tmp_path / "node-events.txt")[1:]:
        changes[row["NodeName"]] += [(row["TimeStart"], 8), (row["TimeEnd"], -8)]
    assert len(changes) == 16
    for host, steps in changes.items():
        booked = 0
        for time, step in sorted(steps):
            booked += step
            assert booked <= 8, (host, time)


def test_spoiling_the_logs_leaves_the_history_as_it_was(fleet, tmp_path):
    assert simulate(replace(SMALL, missing_log_share=0.25, clock_skew_seconds=60), tmp_path) == fleet.truth
    assert (tmp_path / "sacct.txt").read_text() == (fleet.files / "sacct.txt").read_text()
    clean, spoilt = ((folder / "syslog.1").read_text().splitlines() for folder in (fleet.files, tmp_path))
    assert len({line.split()[1] for line in spoilt}) == 12
    assert not set(spoilt) <= set(clean)


def test_a_fleet_without_a_bad_driver_still_has_the_rollout(tmp_path, fleet):
    assert simulate(replace(TINY, days=10, has_bad_driver=False), tmp_path)["bad_driver"] is None
    assert fleet.truth["bad_driver"] in (tmp_path / "syslog.1").read_text()


def test_a_second_demo_replaces_the_first_under_an_open_reader_and_keeps_the_users_files(site):
    fill(site, replace(TINY, hosts=12))
    notes = site.write("ledger/simulated/notes.txt", "mine")
    with site.open() as before:
        result = site.run("demo", "--hosts", 8, "--days", 1, "--seed", 2)
        assert result.returncode == 0, result.stderr
        assert len(before.rows("from hosts")) == 12
    assert site.tuples("select count(*) from hosts") == [(8,)]
    assert site.tuples("select count(*) from jobs") == [(len(attempts(notes.parent)),)]
    assert notes.read_text() == "mine"


def test_real_data_is_never_replaced_even_in_the_demo_cluster(site):
    site.ingest("hosts", site.write("hosts.csv", "host,gpus\nreal1,8\n"), cluster="demo")
    with pytest.raises(Refusal, match=r"real data, from .*hosts\.csv"):
        fill(site)
    assert site.tuples("select host from hosts") == [("real1",)]
    assert not (site.folder / "simulated").exists()


def test_a_users_file_of_the_same_name_is_not_overwritten(site):
    mine = site.write("ledger/simulated/sacct.txt", "mine")
    with pytest.raises(Refusal, match="would be overwritten"):
        fill(site)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("size", [{"hosts": 0}, {"days": 0}, {"hosts": 5000, "days": 5000}])
def test_an_impossible_size_is_refused(size):
    with pytest.raises(Refusal):
        Scenario(**size)
