"""Which hosts and whose jobs count, in commands and on pages. The fleets are made up."""

import json
import os
from dataclasses import replace

import pytest

from gpuledger.app.monitoring.own_metrics import metrics_text
from gpuledger.dashboards.kit.blocks import Control
from gpuledger.dashboards.kit.counted import hosts_control
from gpuledger.dashboards.kit.view import Snapshot
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.common import HOST_FACTS
from gpuledger.models.settings import Settings
from gpuledger.queries.availability import availability
from gpuledger.queries.reliability.alerts import current_alerts
from gpuledger.queries.scope import Scope
from tests.app.test_reports import REPORTS, as_json, in_every_format, run
from tests.dashboards.support import Shown
from tests.queries.history import DAYS, boot, covered, down, drain, every, fleet, hosts, job, xid
from tests.support import Site, at

pytestmark = pytest.mark.slow

WEEK = ("--from=2026-03-02", "--to=2026-03-09")
EVERY_HOST = Settings.model_validate({"slo": {"all_hosts": True}})
SACCT = """JobID|User|Account|Partition|State|ExitCode|Submit|Start|End|NodeList|AllocTRES
""" + "".join(
    f"{number}|{team}|{state}|{int(state == 'FAILED')}:0|2026-03-02T0{number}:00:00|"
    f"2026-03-02T0{number}:00:00|2026-03-02T1{number}:00:00|n{number}|gres/gpu={gpus}\n"
    for number, (team, state, gpus) in enumerate(
        [
            ("ana|vision|train", "NODE_FAIL", 8),
            ("ana|vision|train", "COMPLETED", 512),
            ("bo|vision|debug", "FAILED", 1),
            ("cy|speech|train", "COMPLETED", 128),
            ("cy|speech|train", "COMPLETED", 16),
            ("cy||train", "COMPLETED", 8),
        ],
        1,
    )
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("counted"))
    clusters = {
        "mixed": [
            *fleet("gpu[1-2]", days=7, gpus=4),
            *hosts("cpu[1-98]", 0, pool="cpu", domain="block1"),
            *covered(0, 7 * DAYS, "drains"),
            *down(0, 3.5 * DAYS, "gpu1"),
            *job("COMPLETED", on="gpu2", id="1"),
            *job("COMPLETED", on="gpu2", id="2", gpus=0),
            *job("COMPLETED", on="cpu1,gpu2", id="3", gpus=None),
            *job("OUT_OF_MEMORY", on="cpu[1-2]", id="4", gpus=0),
            *job("BOOT_FAIL", start=None, on=None, id="5", gpus=None),
        ],
        "ailing": [
            *fleet("gpu1", days=7),
            *hosts("cpu[1-2]", 0),
            *covered(0, 7 * DAYS, "drains"),
            *down(DAYS, 7 * DAYS, "cpu1"),
            *job("RUNNING", 0, None, "cpu2", gpus=0),
            *drain(DAYS, on="cpu2"),
            *every(boot(7 * DAYS - minutes, "cpu1") for minutes in (10, 20, 30, 40)),
        ],
        "changed": [
            *covered(0, 7 * DAYS),
            *hosts("h2", None),
            *down(3 * DAYS, 7 * DAYS),
        ],
        "unmanaged": [
            *covered(0, 7 * DAYS),
            (HOST_FACTS, {"host": "h1", "origin": "slurm", "gpus": 0}),
            (HOST_FACTS, {"host": "h1", "origin": "metric", "gpus": 4}),
        ],
        "cpus": [*fleet("c1", days=7, gpus=0), *xid(79, DAYS, "c1")],
    }
    site.land(
        *((table, {**row, "cluster": name}) for name, facts in clusters.items() for table, row in facts)
    )
    for day, gpus in ((0, 8), (4, 0)):
        path = site.write("hosts.csv", f"host,gpus\nh1,{gpus}\n")
        os.utime(path, (at(day).timestamp(),) * 2)
        site.ingest("hosts", path, cluster="changed")
    site.ingest("sacct", site.write("sacct.txt", SACCT), cluster="teams")
    site.snapshot = Snapshot(site.open())
    site.show = lambda url, settings=None: Shown(site.snapshot, url, settings)
    return site


def test_reports_count_gpu_hosts_and_say_how_to_count_the_rest(site):
    result = run(site, "availability --cluster=mixed --format=json", *WEEK)
    assert json.loads(result.stdout)["availability"] == 0.75
    assert "(98). --all-hosts" in result.stderr
    assert as_json(site, "availability --cluster=mixed --all-hosts", *WEEK)["availability"] == 0.995
    assert json.loads(result.stdout)["domains"] == []
    assert as_json(site, "availability --cluster=mixed --all-hosts")["domains"][0]["hosts"] == 98
    settings = site.write("all.toml", "[slo]\nall_hosts = true\n")
    for flags, expected in (((), 0.995), (("--gpu-hosts",), 0.75)):
        report = as_json(site, f"--config={settings} availability --cluster=mixed", *flags)
        assert report["availability"] == expected


def test_a_host_counts_while_it_had_gpus_or_may_have(site):
    ledger = site.snapshot.ledger
    seconds = availability(ledger, Scope("changed")).host_seconds
    assert (seconds["down"] / 86400, seconds["up"] / 86400) == (1, 3 + 7)
    # The exporter sees the GPUs that Slurm does not manage.
    assert availability(ledger, Scope("unmanaged")).hosts == 1


def test_only_a_job_that_ran_wholly_on_hosts_without_gpus_is_left_out(site):
    failed = [row["job_id"] for row in as_json(site, "jobs --cluster=mixed")["costliest_attempts"]]
    assert (as_json(site, "jobs --cluster=mixed")["attempts"], failed) == (4, ["5"])
    assert as_json(site, "jobs --cluster=mixed --all-hosts")["attempts"] == 5


@pytest.mark.parametrize("command", [*REPORTS, "risk", "backtest", "report", "downtime --claim"])
def test_a_fleet_without_gpus_is_refused_with_the_flag_to_give(site, command):
    with pytest.raises(Refusal, match="--all-hosts"):
        run(site, command, "--cluster=cpus")
    assert run(site, command, "--cluster=cpus", "--all-hosts").exit_code == 0


def test_lists_of_drains_and_risks_have_no_host_without_gpus(site):
    for flags, drains, ranked in (((), 0, 1), (("--all-hosts",), 1, 3)):
        assert as_json(site, "drains --cluster=ailing", *flags)["open"] == drains
        assert len(as_json(site, "risk --cluster=ailing", *flags)) == ranked


def test_alerts_and_metrics_count_gpu_hosts_unless_the_settings_say_all(site):
    ledger, now = site.snapshot.ledger, at(7)
    usual, every_host = (
        {
            (each.name, each.host)
            for each in current_alerts(ledger, settings, now).firing
            if each.cluster == "ailing"
        }
        for settings in (Settings(), EVERY_HOST)
    )
    assert every_host - usual >= {
        ("GpuledgerBudgetBurn", None),
        ("GpuledgerDrainOverdue", "cpu2"),
        ("GpuledgerRebootLoop", "cpu1"),
    }
    for settings, expected in ((Settings(), "0.75"), (EVERY_HOST, "0.995")):
        lines = metrics_text(ledger, settings, now).splitlines()
        assert f'gpuledger_slo_ratio{{cluster="mixed",objective="availability"}} {expected}' in lines


def test_an_unfit_host_without_gpus_raises_its_alerts_and_counts_in_its_pool(site):
    ledger, now = site.snapshot.ledger, at(7)
    firing = current_alerts(ledger, Settings(), now).firing
    assert [(each.name, each.severity) for each in firing if each.host == "c1"] == [
        ("GpuledgerHostFlagged", "critical")
    ]
    lines = metrics_text(ledger, Settings(), now).splitlines()
    assert 'gpuledger_excluded_hosts{cluster="cpus"} 1.0' in lines
    assert 'gpuledger_pool_excluded_hosts{cluster="cpus",pool="unknown"} 1.0' in lines


def test_pages_count_gpu_hosts_and_offer_the_rest_where_there_are_any(site):
    usual, every_host = site.show("./?cluster=mixed"), site.show("./?cluster=mixed&hosts=all")
    assert (usual.card("Availability")[0], every_host.card("Availability")[0]) == ("75.0%", "99.500%")
    assert "hosts=all" in every_host.card("Availability")[1]
    assert [each.value for each in hosts_control(usual.view)] == ["gpu"]
    assert list(hosts_control(site.show("./jobs?cluster=teams").view)) == []
    empty = site.show("./?cluster=cpus")
    assert "None of these hosts has a GPU" in empty.text
    assert site.show(empty.links[0]).card("Availability")[0] == "100%"


def test_a_host_without_gpus_still_has_its_page_and_is_still_excluded(site):
    assert "Not responding" in site.show("./hosts?cluster=ailing&host=cpu1").text
    listed = as_json(site, "exclude --cluster=cpus --as-of=2026-03-09")["hosts"]
    assert [each["host"] for each in listed] == ["c1"]


@pytest.mark.parametrize(
    ("by", "attempts"),
    [
        ("user", {"ana": 2, "bo": 1, "cy": 3}),
        ("account", {"vision": 3, "speech": 2, "unknown": 1}),
        ("partition", {"train": 5, "debug": 1}),
    ],
)
def test_each_team_has_a_row_which_its_filter_reproduces(site, by, attempts):
    groups = as_json(site, f"jobs --cluster=teams --by={by}")["groups"]
    assert {each["group"]: each["attempts"] for each in groups} == attempts
    for each in groups:
        own = as_json(site, f"jobs --cluster=teams --{by}={each['group']}")
        assert {name: own[name] for name in each} == each | {"group": "all"}


def test_a_team_sees_what_the_platform_cost_it(site):
    report = as_json(site, "jobs --account=vision")
    lost = {each["cause"]: each["lost_gpu_hours"] for each in report["causes"]}
    assert lost["hardware"] > lost["unknown"] > 0
    low, high = report["platform_lost_gpu_hours"], report["platform_lost_gpu_hours_high"]
    assert (report["platform_failures"], low, high) == (
        1,
        lost["hardware"],
        lost["hardware"] + lost["unknown"],
    )
    assert "The platform ended 1 to 2 attempts" in run(site, "jobs --account=vision").stdout
    priced = Settings.model_validate({"slo": {"gpu_hour_price": 2, "currency": "EUR"}})
    page = site.show("./jobs?account=vision", priced)
    assert "2 of 3 attempts of account vision failed" in page.text
    assert f"worth {2 * low:.0f} to {2 * high:.0f} EUR" in page.text
    behind = site.show(page.card("Lost to the platform")[1]).tables["attempts"].rows
    assert sum(row["lost_gpu_hours"] for row in behind) == high


def test_a_mistyped_team_is_refused_with_the_likely_name(site):
    with pytest.raises(Refusal, match="Did you mean vision"):
        run(site, "jobs --account=vison")


def test_a_team_filter_never_stands_over_a_figure_of_the_fleet(site):
    for option in ("--account=vision", "--by=account"):
        report = as_json(site, f"slo --cluster=teams {option}")
        assert {each["objective"] for each in report["objectives"]} == {"job_success"}
    with pytest.raises(Refusal, match="Hosts are shared"):
        availability(site.snapshot.ledger, replace(Scope(), account="vision"))
    page = site.show("./jobs?account=vision")
    assert [each for each in page.links if not each.startswith("./jobs") and "account" in each] == []
    assert "these figures are everyone's" in site.show("./?account=vision").text


def test_the_teams_tab_opens_each_team_and_then_its_users(site):
    page = site.show("./jobs?cluster=teams&view=teams")
    assert page.tables["accounts"].rows[0]["account"] == "vision"
    assert "./jobs?cluster=teams&account=vision" in page.links
    assert {each.parameter for each in page.blocks if isinstance(each, Control)} >= {
        "user",
        "account",
        "partition",
    }
    users = site.show("./jobs?account=vision&view=teams").tables["users"].rows
    assert [row["user"] for row in users] == ["ana", "bo"]


def test_sacct_alone_shows_no_start_rate_no_met_objective_and_no_zero_for_a_cause(site):
    page = site.show("./jobs?cluster=teams")
    assert page.card("Started")[0] == "unknown"
    sizes = page.tables["sizes"]
    driver = next(each for each in sizes.columns if getattr(each, "name", "") == "driver_failures")
    assert {row["size"] for row in sizes.rows if driver.describe(row)} == {"1", "2-8"}
    objectives = run(site, "slo --cluster=teams --format=json").stdout
    assert "job_success" in objectives
    assert '"met"' not in objectives


def test_the_started_card_opens_only_what_failed_to_start(site):
    page = site.show("./jobs?cluster=mixed&hosts=all")
    assert [row["job_id"] for row in site.show(page.card("Started")[1]).tables["attempts"].rows] == ["5"]


def test_job_sizes_sort_as_numbers(site):
    table = site.show("./jobs?cluster=teams").tables["sizes"]
    ordered = sorted(table.rows, key=lambda row: row[table.columns[0].name])
    assert [row["size"] for row in ordered] == ["1", "2-8", "9-64", "65-511", "512+"]


def test_a_claim_takes_its_hosts_and_tiers_from_the_settings(site):
    terms = """[[slo.contract]]
        cluster = "mixed"
        monthly_fee = 1000
        tiers = [{ below = 0.999, credit = 0.1 }, { below = 0.9, credit = 0.5 }]
    """
    command = f"--config={site.write('contract.toml', terms)} downtime --claim"
    # The week on record alone puts the month under 99.9%. The rest is unknown.
    assert "1 outage. The credit is 100.00 to 500.00 USD." in run(site, command).stdout
    (row,) = in_every_format(site, command)
    assert (row["host"], row["seconds"]) == ("gpu1", "302400")


def test_a_given_rate_goes_with_the_fleets_gpus_per_host(site, tmp_path):
    command = "interruptions --gpus=64 --rate=5"
    assert as_json(site, command, "--cluster=mixed")["job"]["hosts"] == 16
    assert as_json(Site(tmp_path), command)["job"]["hosts"] == 8


def test_sacct_alone_gives_no_start_rate_in_json(site):
    report = as_json(site, "jobs --cluster=teams")
    rates = {value for row in (report, *report["groups"]) for name, value in row.items() if "start_" in name}
    assert (rates, report["completion_success"], report["success"]) == ({None}, None, 4 / 6)


def test_a_ledger_with_no_gpu_at_all_keeps_its_reports_and_alerts(tmp_path):
    site = Site(tmp_path).land(*fleet("c[1-2]", days=7, gpus=0), *down(3.5 * DAYS, 7 * DAYS, "c1"))
    assert as_json(site, "availability")["availability"] == 0.75
    with site.open() as ledger:
        usual, every_host = (current_alerts(ledger, each, at(7)).firing for each in (Settings(), EVERY_HOST))
    assert usual == every_host
    assert "GpuledgerBudgetBurn" in {each.name for each in usual}


def test_a_slurm_that_is_told_of_no_gpu_leaves_counts_and_work_unknown(tmp_path):
    site = Site(tmp_path)
    nodes = "".join(f"NodeName=n{number} CPUAlloc=0 Gres=(null) State=IDLE\n" for number in range(1, 7))
    site.ingest("slurm-events", site.write("nodes.txt", nodes))
    site.ingest("sacct", site.write("sacct.txt", SACCT.replace("gres/gpu", "cpu")))
    assert site.tuples("select distinct gpus, is_described from hosts") == [(None, True)]
    assert {row["gpu_hours"] for row in as_json(site, "report")["parts"]} == {None}


def test_a_node_event_from_before_gpus_were_accounted_does_not_show_a_host_without(tmp_path):
    site = Site(tmp_path)
    events = "NodeName|TimeStart|TimeEnd|State|Reason|TRES\n" + "".join(
        f"n{day}|2026-03-0{day}T01:00:00|2026-03-0{day}T02:00:00|DOWN|PSU|cpu=8{gpus}\n"
        for day, gpus in ((1, ""), (2, ",gres/gpu=8"), (3, ""))
    )
    site.ingest("slurm-events", site.write("events.txt", events))
    assert site.tuples("select gpus from hosts order by host") == [(None,), (8,), (0,)]
