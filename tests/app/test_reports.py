"""Every report through the command line: on a simulated fleet, and on ledgers with a single source."""

import csv
import io
import json
import os
import subprocess

import pytest
from typer.testing import CliRunner

from gpuledger.app.cli import cli
from gpuledger.app.demo import Scenario
from gpuledger.dashboards.kit.view import Snapshot
from gpuledger.models.errors import Refusal
from tests.dashboards import ledgers
from tests.dashboards.support import Shown
from tests.queries import history
from tests.support import FIXTURES, T0, Site
from tests.tools.accuracy import simulated_site

pytestmark = pytest.mark.slow

SPLITS = ("cluster", "pool", "model", "driver", "rack")
REPORTS = {
    "availability": SPLITS,
    "slo": SPLITS,
    "downtime": SPLITS,
    "jobs": (*SPLITS, "user", "account", "partition"),
    "drains --deadline 1h": SPLITS,
    "remediation": SPLITS,
    "failures": SPLITS,
    "drivers": ("cluster", "pool", "model", "rack"),
    "warnings": SPLITS,
    "interruptions --gpus 64": SPLITS,
}
SINGLE_SOURCES = {
    "sacct": (FIXTURES / "slurm" / "sacct_parsable2_D.txt").read_text(),
    "kernel": "2026-03-02T10:00:00Z gpu1 kernel: NVRM: Xid (PCI:0000:3b:00): 79, GPU lost\n",
    "slurmctld": (FIXTURES / "slurm" / "slurmctld.log").read_text(),
    "hosts": "host,gpus\ngpu1,8\n",
    "outages": "host,start,end\ngpu1,2026-03-02T10:00:00Z,2026-03-02T11:00:00Z\ngpu2,2026-03-05T10:00:00Z,\n",
}


def run(site, command, *more):
    arguments = ["--ledger", str(site.folder), *command.split(), *more]
    return CliRunner().invoke(cli, arguments, env={"TZ": "UTC"}, catch_exceptions=False)


def as_json(site, command, *more):
    return json.loads(run(site, command, *more, "--format", "json").stdout)


def in_every_format(site, command):
    """Returns the rows of the CSV."""
    table, as_text, as_csv = (run(site, command, "--format", name) for name in ("table", "json", "csv"))
    assert (table.exit_code, as_text.exit_code, as_csv.exit_code) == (0, 0, 0), table.stderr
    assert table.stdout.strip()
    assert not {"None", "nan", "inf"} & set(table.stdout.split())
    json.loads(as_text.stdout, parse_constant=pytest.fail)
    header, *rows = csv.reader(io.StringIO(as_csv.stdout))
    assert {len(row) for row in rows} <= {len(header)}
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    scenario = Scenario(seed=11, hosts=48, days=30, until=T0, failures_per_1000_host_days=15)
    return simulated_site(tmp_path_factory.mktemp("fleet"), scenario)


@pytest.fixture(scope="module", params=SINGLE_SOURCES)
def lone(request, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp(request.param))
    site.kind = request.param
    site.ingest(site.kind, site.write("source.txt", SINGLE_SOURCES[site.kind]))
    return site


@pytest.mark.parametrize("command", REPORTS)
def test_a_report_has_rows_in_every_format_and_split(fleet, command):
    assert in_every_format(fleet, command)
    for number, by in enumerate(REPORTS[command]):
        result = run(fleet, command, "--by", by, "--format", ("table", "csv", "json")[number % 3])
        assert (result.exit_code, bool(result.stdout.strip())) == (0, True)
        assert "simulated" in result.stderr


@pytest.mark.parametrize(
    ("command", "column"),
    [
        ("drains --rows drains", "blocking_job_id"),
        ("drains --rows phases", "median_seconds"),
        ("drains --rows deadline --deadline 1h --by pool", "killed_jobs"),
        ("remediation --rows loops", "reboots"),
        ("remediation --rows recurrence", "came_back"),
        ("remediation --rows cost", "healthy_gpu_hours"),
    ],
)
def test_each_table_of_a_report_can_be_had_as_csv(fleet, command, column):
    assert next(csv.DictReader(io.StringIO(run(fleet, command, "--format", "csv").stdout)))[column]


@pytest.mark.parametrize(
    ("command", "figure"), [("availability", "outages"), ("jobs", "failed"), ("failures", "host_failures")]
)
def test_the_groups_of_a_split_add_up(fleet, command, figure):
    for by in ("pool", "driver"):
        result = as_json(fleet, command, "--by", by)
        assert result["by"] == by
        assert sum(group[figure] or 0 for group in result["groups"]) == result[figure] > 0


def test_a_single_source_gives_every_report_and_unknown_for_the_rest(lone):
    refused = set()
    for command in REPORTS:
        try:
            in_every_format(lone, command)
        except Refusal:
            refused.add(command.split()[0])
    has_states = lone.kind == "outages"
    assert refused == {"outages": set(), "hosts": {"slo", "interruptions"}}.get(lone.kind, {"interruptions"})
    assert (as_json(lone, "availability")["availability"] is not None) == has_states
    assert (as_json(lone, "failures")["per_1000_host_days"] is not None) == has_states
    assert (as_json(lone, "jobs")["success"] is not None) == (lone.kind == "sacct")
    advice = run(lone, "advise").stdout
    assert ("to drain is unknown" in advice) == (lone.kind != "kernel")
    assert ("Jobs worth moving: unknown" in advice) == (lone.kind != "sacct")
    assert as_json(lone, "drains")["p50_seconds"] is None
    assert "not measurable" in run(lone, "drains").stdout.splitlines()[0]


def job_with(site, rule):
    having = "count(*) = 1 and any_value(rule) is not distinct from $rule"
    return site.tuples(f"select job_id from jobs group by 1 having {having} order by 1", rule=rule)[0][0]


def test_why_shows_the_raw_line_where_it_stands_and_exits_for_a_requeue_script(fleet):
    job = job_with(fleet, "fatal_incident")
    assert "first fault" in {row["phase"] for row in in_every_format(fleet, f"why {job}")}
    (attempt,) = as_json(fleet, "why", job)["attempts"]
    lines = (fleet.root / attempt["source"]).read_text().splitlines()
    assert attempt["evidence"] in lines[attempt["line"] - 1]
    jobs = (job, job_with(fleet, "exit_code"), job_with(fleet, None))
    assert [run(fleet, "why --exit-code", each).exit_code for each in jobs] == [0, 3, 4]


def test_why_keeps_each_hosts_reason_apart_and_long_host_lists_short(site):
    names = f"h[{','.join(map(str, range(1, 80, 2)))}]"
    facts = history.job(on=names) + history.xid(79, 99) + history.xid(45, 100, names)
    site.land(*facts, *history.down(100, 200, reason="GPU lost"), *history.down(100, 200, "h3", "fan"))
    lines = [" ".join(line.split()[3:]) for line in run(site, "why 1").stdout.splitlines()]
    assert {"cascade h1 1 Host left service: GPU lost", "context h3 1 Host left service: fan"} <= set(lines)
    assert any(line.startswith("clean-up 40 hosts 40 Xid 45") for line in lines)


def test_the_rma_pack_prints_raw_lines(fleet):
    ((gpu,),) = fleet.tuples("select gpu_uuid from gpus order by fatal_incidents desc, 1 limit 1")
    assert all(row["message"] and row["gpu_uuid"] == gpu for row in in_every_format(fleet, f"rma {gpu}"))
    assert as_json(fleet, "rma", gpu)["fatal_incidents"] > 0


def test_a_given_rate_needs_no_ledger(site):
    command = "interruptions --gpus 16000 --rate 6.5 --checkpoint-write 0s --checkpoint-every 1h --restart 5m"
    assert round(as_json(site, command)["outlooks"][0]["effective_training_ratio"], 2) == 0.68


def test_checkpoint_and_restart_times_come_from_the_settings_unless_given(site):
    def times(*more):
        job = as_json(site, f"--config {settings} interruptions --gpus 8 --rate 1", *more)["job"]
        return job["checkpoint_write_seconds"], job["restart_seconds"]

    settings = site.write("gpuledger.toml", '[advice]\ncheckpoint_write = "90s"\n')
    assert times() == (90, 600)
    assert times("--checkpoint-write", "0s", "--restart", "1h") == (0, 3600)


def test_one_of_a_thing_is_singular(site):
    assert run(site, "interruptions --gpus 8 --rate 1").stdout.startswith(
        "A job on 1 host of 8 GPUs for 1 d."
    )


def test_sql_gives_rows_with_iso_times_and_only_reads(fleet):
    query = "select 1 as a, 2 as a, max(last_at) as t from clusters"
    assert as_json(fleet, "sql", query) == [{"a": 1, "a_1": 2, "t": "2026-03-02T00:00:00+00:00"}]
    assert run(fleet, "sql", "select host from hosts limit 0", "--format", "csv").stdout == "host\n"
    for query in (
        "delete from jobs",
        "select 1; select 2",
        f"from '{fleet.root}/files/inventory.csv'",
        "selec",
    ):
        with pytest.raises(Refusal):
            run(fleet, "sql", query)


@pytest.mark.parametrize(
    "command",
    [
        "jobs --pool trian",
        "jobs --from 2026-03-02 --to 2026-03-01",
        "slo --window 0d",
        "drains --deadline soon",
    ],
)
def test_a_mistyped_option_is_refused(fleet, command):
    with pytest.raises(Refusal):
        run(fleet, command)


def test_an_override_survives_a_rebuild_and_a_new_ingest_until_withdrawn(site):
    def verdict():
        (attempt,) = as_json(site, "why 8")["attempts"]
        return attempt["cause"], attempt["culprit_host"], attempt["rule"], attempt["evidence"]

    site.ingest("sacct", FIXTURES / "slurm" / "sacct_parsable2_D.txt")
    with pytest.raises(Refusal, match="did not run on gpu02"):
        run(site, "override 8 --cause hardware --host gpu02 --note riser")
    run(site, "override 8 --cause hardware --host gpu01 --note riser")
    assert run(site, "rebuild").exit_code == 0
    site.ingest("sacct", FIXTURES / "slurm" / "sacct_parsable2_D.txt")
    assert verdict() == ("hardware", "gpu01", "override", "riser")
    run(site, "override 8 --cause auto --note mistaken")
    assert verdict()[:3] == ("unknown", None, "no_evidence")


@pytest.mark.parametrize(("command", "start"), [("report", "<!doctype html>"), ("metrics", "# help")])
def test_output_to_a_pipe_goes_through_it_and_does_not_replace_it(fleet, tmp_path, command, start):
    os.mkfifo(pipe := tmp_path / "pipe")
    with (tmp_path / "copy").open("wb") as copy, subprocess.Popen(["cat", pipe], stdout=copy) as reader:
        try:
            run(fleet, command, "--output", str(pipe))
            assert pipe.is_fifo()
            reader.wait(60)
        finally:
            reader.kill()
    assert (tmp_path / "copy").read_text().lower().startswith(start)


def test_an_override_names_the_person_behind_sudo_and_tells_of_trouble_with_the_ledger(site, monkeypatch):
    site.land(*history.job())
    monkeypatch.setenv("SUDO_USER", "alice")
    (site.folder / "working.duckdb").write_text("damaged")
    assert "is damaged" in run(site, "override 1 --cause hardware --note riser").stderr
    assert site.tuples("select author from landed.overrides") == [("alice",)]


@pytest.mark.parametrize("command", ["slo", "risk", "exclude", "gate gpu001", "advise"])
def test_a_mistyped_as_of_is_refused_under_its_own_name(fleet, command):
    with pytest.raises(Refusal, match=r"^--as-of: "):
        run(fleet, command, "--as-of", "yesterday")


def test_jobs_slo_and_the_report_give_a_range_while_causes_are_unknown(site):
    ledgers.unknown_causes(site)
    for command in ("jobs", "slo"):
        result = run(site, command)
        assert "90.0% to 98.901%" in result.stdout and "none known" in result.stdout
        assert "gpuledger ingest job-logs" in result.stderr
    total, objective = in_every_format(site, "jobs")[0], in_every_format(site, "slo")[1]
    assert (total["platform_success"], total["best_case_success"]) == ("0.9", str(90 / 91))
    assert (objective["status"], objective["value"], objective["best_case_value"]) == (
        "unknown",
        "0.9",
        str(90 / 91),
    )
    run(site, "report --output", str(site.root / "report.html"))
    assert "90.0% to 98.901%" in (site.root / "report.html").read_text()


def test_a_day_of_nothing_but_unknown_failures_still_shows_its_burn(site):
    site.land(*history.fleet(), *history.job("UNEXPLAINED"), *history.job("UNEXPLAINED", id="2"))
    assert "0 to 200" in run(site, "slo").stdout
    assert "or unknown without the users' own" in run(site, "jobs").stdout
    assert "job success depends on" in Shown(Snapshot(site.open()), "./").text


def test_drivers_counts_the_failures_that_may_be_a_drivers_too(site):
    site.land(*history.fleet(), *history.driver("550", 0), *history.down(60, 120, reason="see ticket"))
    (row,) = in_every_format(site, "drivers")
    assert (row["driver_failures"], row["unknown_failures"]) == ("0", "1")


def test_a_csv_without_rows_still_has_its_header(site):
    site.land()
    assert run(site, "audit --format csv").stdout == "at,user,destination,cluster,host,change,reason\n"
    assert run(site, "alerts --format csv").stdout == "severity,name,cluster,host,owner,deadline_at,summary\n"
    assert {"host", "score"} < set(run(site, "risk --format csv").stdout.split(","))
