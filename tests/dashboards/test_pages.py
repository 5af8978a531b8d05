"""What the pages say and where their links lead, on real ledgers."""

import csv
import io
import json
import re
from urllib.parse import urlencode

import pytest

from gpuledger.app.monitoring.own_metrics import metrics_text, own_metrics
from gpuledger.dashboards.charts.palette import CAUSE_COLOURS
from gpuledger.dashboards.kit.words import amount
from gpuledger.dashboards.pages import PAGES
from gpuledger.dashboards.pages.overview import report as overview_report
from gpuledger.models.errors import Refusal
from gpuledger.models.settings import Settings, load_settings
from gpuledger.models.text.tabular import format_range, format_share
from tests.app.test_reports import run
from tests.dashboards import ledgers
from tests.dashboards.ledgers import FORMULA, TRAP, TRAP_HOST, demo, hostile, slurm
from tests.dashboards.support import crawl
from tests.queries import history
from tests.support import T0

pytestmark = pytest.mark.slow


def outage_list(site):
    span = "2026-03-01T00:00Z,2026-03-11T00:00Z"
    inventory = f"host,gpus,in_service_from,in_service_to\ngpu1,8,{span}\ncpu1,0,{span}\n"
    site.ingest("hosts", site.write("hosts.csv", inventory))
    outages = "host,start,end,cause\ngpu1,2026-03-02T10:00Z,2026-03-02T12:00Z,hardware\n"
    site.ingest("outages", site.write("outages.csv", outages))
    return site


@pytest.mark.parametrize("fill", [each for each in ledgers.EVERY if each not in (ledgers.lanl, ledgers.gwdg)])
def test_every_kind_of_link_opens_a_page_that_begins_with_its_answer(built, fill):
    views = list(crawl(built(fill).snapshot))
    assert {each.view.page for each in views} == {page.path for page in PAGES}
    for each in views:
        assert each.html.startswith('<header class="answer">'), each.view.here()
        assert not re.search(r" (None|nan|inf)\b(?! (is|in|yet))|cannot be shown", each.text), (
            each.view.here()
        )
        # A link to a table further down must find it.
        own = [link.partition("#") for link in each.links if link.startswith(f"{each.view.here()}#")]
        assert {key for _, _, key in own} <= {*each.tables, "tabs"}, each.view.here()


@pytest.mark.parametrize(
    ("fill", "figures"),
    [(ledgers.infinitehbd, "97.685% 582 279,186,234"), (ledgers.lanl, "99.956% 3,271 40,775,280")],
)
def test_an_old_trace_opens_on_its_last_month_and_shows_its_whole_record(built, fill, figures):
    overview = built(fill).show("./")
    assert overview.card("Availability")[0].endswith("%")
    assert figures in overview.text
    assert built(fill).show("./?period=all").card("Availability")[0] == figures.split()[0]


def test_what_no_source_covers_is_unknown_and_says_how_to_get_it(built):
    overview = built(ledgers.kernel_log).show("./")
    labels = ("Availability", "Job success", "GPU-hours lost", "Outages")
    assert {overview.card(label)[0] for label in labels} == {"unknown"}
    assert "gpuledger ingest sacct" in overview.text
    assert built(ledgers.kernel_log).show("./hosts").card("Down")[0] == "unknown"


def test_without_jobs_what_they_lost_is_unknown(built):
    show = built(outage_list).show
    overview = show("./")
    totals = {row["label"]: row["gpu_hours"] for row in overview.tables["gpu_hours"].rows}
    assert (totals["Down: hardware"], totals["Work lost"], totals["Idle"]) == (pytest.approx(16), None, None)
    assert "The platform lost at least 0.8% of 1,920 GPU-hours." in overview.text
    incident = show(overview.view.failure_link(overview.tables["costliest"].rows[0]))
    assert incident.card("Jobs ended")[0] == "unknown"


def test_a_failure_is_found_by_its_id_and_by_its_host_and_time(built):
    show = built(outage_list).show
    overview = show("./")
    row = overview.tables["costliest"].rows[0]
    assert overview.view.failure_link(row) == f"./incidents?failure={row['failure_id']}"
    by_time = overview.view.link("incidents", host=row["hosts"][0], at=row["started_at"])
    assert show(by_time).text == show(overview.view.failure_link(row)).text


def test_the_calculator_agrees_with_the_command(built):
    site = built(outage_list)
    settings = Settings.model_validate({"advice": {"checkpoint_write": "2m"}})
    shown = site.show("./incidents?view=calculator&gpus=8", settings)
    # One failure in 238 hours of the one host that has GPUs.
    assert shown.card("Chance of interruption")[0] == "9.6%"
    assert shown.card("Checkpoint every")[0] == "3 h 59 min"
    assert re.search(
        "9.6% .* 3 h 59 min", site.run("interruptions", "--gpus=8", "--checkpoint-write=2m").stdout
    )


def test_the_overview_adds_up_hosts_down_and_jobs_failed_and_prices_them(built):
    settings = Settings.model_validate({"slo": {"gpu_hour_price": 2.5, "currency": "EUR"}})
    overview = built(hostile).show("./?cluster=lab", settings)
    # Three times: 8 GPUs down for 2 hours, and 40 minutes lost of a job of 16 GPUs.
    # Nothing repairs the host, whose GPUs are free for 105 more hours.
    assert overview.card("GPU-hours lost")[0] == str(48 + 32 + 840)
    assert "Worth 2,300 EUR" in overview.text and "All of the lost work is assumed" in overview.text
    # 6 of 480 host-hours down, where 0.05% is allowed.
    assert overview.card("Availability")[0] == "98.750%"
    left = overview.figures["availability_budget"].data[0].y
    assert (left[0], left[-1]) == (1, pytest.approx(1 - 25))


def test_our_exclusions_are_a_loss_of_their_own_that_opens_its_outages(built):
    show = built(ledgers.exclusions).show
    overview = show("./")
    lost = {row["part"]: row["gpu_hours"] for row in overview.tables["gpu_hours"].rows}
    assert (lost["excluded"], lost["down"]) == pytest.approx((80, 8))
    assert "Hosts that gpuledger excluded account for 91% of" in overview.text
    [target] = {link for link in overview.links if "cause=excluded" in link}
    assert [row["reason"] for row in show(target).tables["outages"].rows] == ["gpuledger:repeat"]


def test_failures_of_unknown_cause_make_job_success_and_its_cost_a_range(built):
    settings = Settings.model_validate({"slo": {"job_success": 0.95, "gpu_hour_price": 2}})
    overview, jobs = (built(ledgers.unknown_causes).show(url, settings) for url in ("./", "./jobs"))
    assert overview.card("Job success")[0] == jobs.card("Job success")[0] == "90.0% to 98.901%"
    assert "job success depends on failures of unknown cause" in overview.text
    assert "badge good" not in overview.html
    assert overview.card("GPU-hours lost")[0] == "24 to 96"
    assert "Worth 48 to 192 USD" in overview.text
    assert "Hardware failures account for 67% of" in overview.text
    best, worst, _ = overview.figures["job_success_budget"].data
    assert (best.y[-1], worst.y[-1]) == pytest.approx((1 - 1 / 4.55, -1))
    assert "15 of 105 attempts failed, 1 to 10 because of the platform." in jobs.text
    assert {"job_success", "best_case_job_success"} < set(jobs.tables["sizes"].csv().split(","))


def test_a_cause_has_no_zero_while_others_are_unknown_and_the_page_says_what_to_load(built):
    overview, jobs = (built(ledgers.unknown_causes).show(url) for url in ("./", "./jobs"))
    assert "driver none known none known" in overview.text
    assert "98.901% none known none known 1 5 9" in jobs.text
    assert all("gpuledger ingest job-logs" in each.text for each in (overview, jobs))


def test_with_every_cause_known_there_is_one_number_but_without_logs_no_zero(built):
    overview, jobs = (built(hostile).show(url) for url in ("./?cluster=lab", "./jobs?cluster=lab"))
    assert overview.card("Job success")[0] == jobs.card("Job success")[0] == "0%"
    assert re.search(r"Of failures .* driver none known", overview.text)
    assert "To narrow the range" not in overview.text + jobs.text


@pytest.mark.parametrize("period", ["period=7d", "period=all", "period=month", "pool=train"])
def test_the_rows_behind_a_number_add_up_to_it(built, period):
    show = built(demo).show
    overview = show(f"./?{period}")
    count, target = overview.card("Outages")
    assert len(show(target).tables["outages"].rows) == int(count)
    by_cause = {row["cause"]: row["attempts"] for row in overview.tables["job_causes"].rows}
    bars = show(f"./jobs?{period}").figures["causes"].data
    assert {bar.name: sum(bar.y) for bar in bars} == {cause: n for cause, n in by_cause.items() if n}
    for bar in bars:
        assert bar.marker.color == CAUSE_COLOURS[bar.name]
        assert len(show(bar.customdata[-1]).tables["attempts"].rows) == bar.y[-1]
    behind_slo = show(overview.card("Job success")[1]).tables["attempts"].rows
    assert len(behind_slo) == sum(by_cause.values()) - by_cause["user"]


def test_commands_pages_the_report_and_metrics_give_the_same_headlines(built):
    site = built(demo)
    config = ("--config", site.write("week.toml", '[slo]\nwindow = "7d"\n'))
    settings = load_settings(config[1])
    hosts, jobs, slo, report = (
        site.json(*config, name) for name in ("availability", "jobs", "slo", "report")
    )
    metrics = {
        (sample.name, sample.labels.get("objective")): sample.value
        for family in own_metrics(site.snapshot.ledger, settings, T0)
        for sample in family.samples
    }
    figures = (hosts["availability"], jobs["platform_success"], jobs["best_case_success"])
    for first, second, *_ in (slo["objectives"], report["objectives"]):
        assert (first["value"], second["value"], second["best_case_value"]) == pytest.approx(figures)
    names = (("ratio", "availability"), ("ratio", "job_success"), ("best_case_ratio", "job_success"))
    assert [metrics[f"gpuledger_slo_{name}", objective] for name, objective in names] == pytest.approx(
        figures
    )
    shown, page = site.show("./", settings), site.show("./jobs", settings)
    assert shown.card("Availability")[0] == format_share(figures[0])
    assert shown.card("Job success")[0] == page.card("Job success")[0] == format_range(*figures[1:])
    assert page.card("Lost in all")[0] == amount(jobs["lost_gpu_hours"])
    assert shown.tables["gpu_hours"].rows == [pytest.approx(row) for row in report["parts"]]
    assert sum(row["previous_share"] for row in report["parts"]) == pytest.approx(1)
    document = overview_report(shown.view)
    assert all(text in document for text in (format_share(figures[0]), amount(report["capacity_gpu_hours"])))
    assert site.json(*config, "jobs", "--period", "all")["attempts"] > jobs["attempts"]


def job_records_and_a_silent_cluster(site):
    facts = history.every(history.job("COMPLETED", 0, 60, id=str(number)) for number in range(200))
    facts += history.covered(0, 60, "jobs")
    for cluster, days in (("heard", 40), ("silent", 25)):
        facts += [(table, row | {"cluster": cluster}) for table, row in history.fleet(days=days)]
    return site.land(*facts)


def test_the_overview_shows_neither_job_records_alone_nor_a_silent_cluster_as_good(built):
    show = built(job_records_and_a_silent_cluster).show
    alone, both = show("./?cluster=lab"), show("./")
    assert "by job records alone" in alone.text and "The fleet's capacity is unknown" in alone.text
    # Of three hosts' 30 days, one's are seen whole, and one's half.
    assert "Host states are known for 50.0% of host time" in both.text
    assert {row["cluster"]: row["coverage"] for row in both.tables["groups"].rows}["silent"] == 0.5
    assert "badge good" not in alone.html + both.html


def test_job_success_is_unconfirmed_in_commands_and_metrics_where_it_is_in_the_app(built):
    site = built(job_records_and_a_silent_cluster)
    assert "unconfirmed" in site.show("./?cluster=lab").html
    for command in ("slo", "report"):
        assert "unconfirmed" in run(site, command, "--cluster=lab", "--format=table").stdout
    with site.open() as ledger:
        metrics = metrics_text(ledger, Settings(), history.minute(60))
    assert 'gpuledger_slo_ratio{cluster="lab",objective="job_success"} 1.0' in metrics
    assert "slo_met{" not in metrics


def test_the_ranking_downloads_as_the_command_prints_it(built):
    site = built(demo)
    assert site.show("./hosts").tables["ranking"].csv() == site.run("risk", "--format", "csv").stdout


def test_a_percentile_opens_its_drain_and_that_opens_the_blocking_job(built):
    show = built(slurm).show
    drain = show(show("./drains").card("p99")[1])
    job, target = drain.card("Blocking job")
    assert job == "39"
    assert "blocking job" in [trace.name for trace in drain.figures["timeline"].data]
    assert "Job 39 is running." in show(target).text


def test_a_post_mortem_tells_of_the_failed_attempt_though_the_rerun_completed(built):
    job = built(slurm).show("./jobs?job=30")
    assert "Attempt 1 of job 30 failed because of hardware on gpu03." in job.text
    assert job.code == ["--exclude=gpu03"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("./hosts?host=gpu99", "no host 'gpu99'"),
        ("./hosts?host=gpu02", "Choose a cluster"),
        ("./jobs?job=404", "no job '404'"),
    ],
)
def test_an_unknown_or_ambiguous_name_in_a_link_says_so(built, url, message):
    assert message in built(hostile).show(url).text


@pytest.mark.parametrize(
    "url",
    [
        "./?cluster=nowhere", "./?pool=none", "./?period=soon", "./?period=0d", "./?from=then",
        "./?from=2026-03-05&to=2026-03-04", "./jobs?view=x", "./jobs?job=5&attempt=9",
        "./drains?host=gpu99&at=2026-03-05", "./drains?host=gpu02&in=lab&at=2026-03-05",
        "./incidents?host=gpu02&in=lab&at=2026-03-05", "./incidents?view=calculator&gpus=nan",
        "./incidents?failure=1e99", "./incidents?failure=-1",
        "./incidents?view=outages&cause=hardwear", "./exclusions?cap=200", "./exclusions?format=x",
    ],
)  # fmt: skip
def test_a_bad_link_is_refused_rather_than_read_as_another(built, url):
    with pytest.raises(Refusal):
        built(hostile).show(url)


def test_times_are_shown_and_read_in_the_chosen_zone(built):
    shown = built(hostile).show("./incidents?view=outages&from=2026-03-11", Settings(timezone="Asia/Tokyo"))
    assert shown.view.scope.since.isoformat() == "2026-03-10T15:00:00+00:00"
    assert "2026-03-11 12:00:00 JST" in shown.text


def test_a_table_sorts_all_its_rows_and_not_only_those_on_show(built):
    shown = built(demo).show("./jobs?view=attempts&attempts_sort=ended_at&attempts_rows=1")
    first = min(shown.tables["attempts"].rows, key=lambda row: row["ended_at"])
    assert [link for link in shown.links if "job=" in link] == [shown.view.job_link(first)]


def test_markup_in_names_stays_text_in_pages_charts_and_downloads(built):
    views = [*crawl(built(hostile).snapshot), built(hostile).show(f"./hosts?{urlencode({'host': TRAP})}")]
    assert any(FORMULA in each.text for each in views)
    assert any(TRAP_HOST in each.text for each in views)
    for each in views:
        assert not each.tags & {"img", "b", "script"}
        assert all(link.startswith("./") for link in each.links)
        for figure in each.figures.values():
            assert "<" not in json.dumps(json.loads(figure.to_json())).replace("<br>", "").replace(
                "<extra></extra>", ""
            )
        for table in each.tables.values():
            cells = [cell for row in csv.reader(io.StringIO(table.csv())) for cell in row]
            assert not [cell for cell in cells if cell.startswith(("=", "<span"))]


def test_the_report_is_one_file_with_the_overviews_figures_and_no_link(built):
    site = built(hostile)
    result = site.run("report", "--output", "report.html")
    assert result.returncode == 0, result.stderr
    body = (site.root / "report.html").read_text().partition('<body class="gl">')[2]
    assert "98.750%" in body and "Plotly.newPlot" in body and "&lt;img" in body
    assert not re.search(r"<\w+ [^>]*(href|src)=", body)


def test_downloads_are_what_the_command_line_prints(built):
    site = built(demo)
    until = f"{site.show('./').view.edges[-2]:%Y-%m-%dT%H:%M:%SZ}"
    for name in ("slurm", "json", "k8s-taints"):
        (download,) = site.show(f"./exclusions?to={until}&format={name}").downloads.values()
        assert download() == site.run("exclude", "--format", name, "--as-of", until).stdout != ""


def test_a_trial_policy_changes_the_list_and_its_lines_reproduce_it(built):
    site = built(demo)
    trial = site.show("./exclusions?repeat_failures=1&cap=50&hold=14")
    assert len(trial.tables["list"].rows) > len(site.show("./exclusions").tables["list"].rows)
    settings = site.write("trial.toml", trial.code[-1])
    printed = site.run("--config", settings, "exclude", "--format", "slurm", "--as-of", T0.isoformat())
    assert trial.downloads["exclude-not-current.txt"]() == printed.stdout


def test_stale_data_gives_the_list_of_its_own_time_with_a_warning(built):
    shown = built(hostile).show("./exclusions?cluster=lab&format=csv")
    assert "This is not today's list" in shown.text
    assert [row["host"] for row in shown.tables["list"].rows] == [TRAP_HOST]
    assert "--as-of=2026-03-12T00:00:00+00:00" in shown.code[0]
