"""Pages show missing data as unknown, open the right row, and agree with themselves."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from gpuledger.dashboards.kit.coverage import SIGNALS, STATES
from gpuledger.dashboards.kit.frame import period_line
from gpuledger.dashboards.kit.view import Snapshot
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.failed_loads import noting_failure, read_failed_loads
from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.models.settings import Settings
from gpuledger.queries.reliability.slo import slo_status
from tests.dashboards.ledgers import demo, lookalikes, met_by_half_the_fleet, sacct, slurm
from tests.dashboards.support import Shown, crawl
from tests.queries import history
from tests.support import FIXTURES

pytestmark = pytest.mark.slow

HEADER = "host,start,end\n"
SOUND_ROW = "gpu1,2026-03-02T00:00Z,2026-03-03T00:00Z\n"


def shown(site, url):
    return Shown(Snapshot(site.open()), url)


def rows_behind(show, target, key):
    return show(target).tables[key].rows


def test_job_records_alone_vouch_for_no_host(built):
    show = built(sacct).show
    assert "Whether hosts failed is unknown." in show("./incidents").text
    assert "Which hosts should stay out is unknown." in show("./exclusions").text
    assert {show("./hosts").card(label)[0] for label in ("Unfit", "Suspect")} == {"unknown"}
    host = show("./hosts?host=gpu07")
    assert host.card("Next repair")[0] == "unknown"
    assert "gpu07 was not watched, with no fault known" in host.text
    assert {row["Health"][0] for row in show("./hosts").cells("ranking")} == {"no fault known"}
    views = [f"./incidents?view={tab}" for tab in ("costliest", "rates", "signals", "outages", "shared")]
    for url in (*views, "./hosts?view=repairs", "./hosts?host=gpu07", "./exclusions?replay=1"):
        assert "is on record" not in show(url).text, url


def test_a_cluster_that_fell_silent_counts_as_unseen_as_in_the_objectives(built):
    site = built(lookalikes)
    page = site.show("./incidents?period=all")
    availability = page.view.ask(slo_status, page.view.settings.slo, page.view.window)[0]
    assert STATES.share(page.view) == pytest.approx(availability.coverage) == pytest.approx(42 / 80)
    assert "Only 52% of the period's host time has host states." in page.text
    assert "No data from old since 2026-03-04" in period_line(page.view)
    assert "Host states end 38 d before the newest data." in site.show("./data").text
    assert site.show("./hosts").card("Down")[0] == "none known"
    alone = site.show("./incidents?period=all&cluster=lab")
    assert "Only" not in alone.text and "No data" not in period_line(alone.view)


def test_a_fleet_without_gpus_is_still_seen(site):
    page = shown(site.land(*history.fleet("c1", days=2, gpus=0)), "./incidents?hosts=all")
    assert STATES.share(page.view) == SIGNALS.share(page.view) == 1
    assert "No failure is on record for this period." in page.text


def test_a_load_that_failed_wholly_shows_until_it_succeeds(site):
    site.ingest("outages", site.write("good.csv", HEADER + SOUND_ROW))
    site.write("bad.csv", HEADER + "gpu1,then,later\n")
    assert site.run("ingest", "outages", "bad.csv").returncode == 1
    count, target = shown(site, "./data").card("Failed")
    (row,) = shown(site, target).tables["failed_sources"].rows
    assert (count, row["source"]) == ("1", str(site.root / "bad.csv"))
    assert "No record could be read" in row["error"]
    site.ingest("outages", site.write("bad.csv", HEADER + SOUND_ROW))
    assert shown(site, "./data").card("Failed")[0] == "0"


def test_a_failed_load_is_noted_without_its_password_and_settled_by_its_folder_or_by_time(tmp_path):
    folder, now = LedgerFolder(tmp_path), datetime.now(UTC)
    folder.working_file.touch()
    for kind, source in (
        ("loki", "http://a:hunter2@localhost:1/x"),
        ("loki", "a:hunter2"),
        ("kernel", "/l/a"),
    ):
        with pytest.raises(Refusal), noting_failure(folder, kind, [source], None):
            raise Refusal("No.")
    assert "hunter2" not in folder.failed_loads.read_text()
    with noting_failure(folder, "auto", ["/l"], None):
        pass
    assert [each.source for each in read_failed_loads(folder, now)] == [
        "http://localhost:1/x",
        "a loki server",
    ]
    assert read_failed_loads(folder, now + timedelta(days=8)) == []


def test_every_count_of_rejects_agrees_also_after_the_file_is_mended(site):
    bad = [
        "gpu2,then,2026-03-03T00:00Z",
        "gpu3,2026-03-02T00:00Z,later",
        ",2026-03-02T00:00Z,2026-03-03T00:00Z",
        "gpu5,2026-03-04T00:00Z,2026-03-03T00:00Z",
        "gpu6,,2026-03-03T00:00Z",
        "gpu7,soon,2026-03-03T00:00Z",
        "gpu8,2026-03-05T00:00Z,2026-03-03T00:00Z",
    ]
    for count in (7, 4):
        site.ingest("outages", site.write("list.csv", HEADER + SOUND_ROW + "\n".join(bad[:count]) + "\n"))
        problems, sources = (shown(site, f"./data?view={tab}") for tab in ("problems", "sources"))
        assert problems.card("Rejected records")[0] == str(count)
        assert sum(row["records"] for row in problems.tables["reject_reasons"].rows) == count
        assert [row["records_rejected"] for row in sources.tables["sources"].rows] == [count]
        assert [row["message"] for row in problems.tables["rejects"].rows] == bad[:count]


def test_an_earlier_attempt_has_its_own_advice(built):
    earlier, last = (built(slurm).show(f"./jobs?job=30&attempt={which}").text for which in (1, "last"))
    assert "A retry is safe" in earlier and "No retry is needed" not in earlier
    assert "attempt 2 is COMPLETED" in earlier
    assert "Attempt 2 of job 30 completed. No retry is needed" in last


def test_a_blocking_job_opens_the_attempt_that_held_the_drain_though_its_id_was_used_again(built):
    show = built(lookalikes).show
    row = next(
        row for row in show("./drains?period=all&view=list").cells("drains") if row["Drain of"][0] == "h2"
    )
    for target in (row["Held by job"][1], show(row["Drain of"][1]).card("Blocking job")[1]):
        assert "Attempt 2 of job 7 completed." in show(target).text
    (failed,) = show("./jobs?period=all&view=attempts").cells("attempts")
    assert "Attempt 1 of job 7 failed" in show(failed["Job"][1]).text
    assert "namesake" in show("./jobs?job=7").text


def test_each_host_keeps_its_own_reason_for_a_drain(built):
    rows = built(lookalikes).show("./jobs?job=8").tables["timeline"].rows
    drains = [(row["hosts"], row["message"]) for row in rows if row["what"] == "Drain requested"]
    assert drains == [(["h3"], "fan"), (["h4"], "firmware")]


@pytest.mark.parametrize(
    ("url", "answer"),
    [
        ("./jobs?job=99&cluster=lab", "Job 99 completed."),
        ("./hosts?host=o1&cluster=lab", "o1 was"),
        ("./jobs?job=8.0", "Job 8 completed."),
        ("./jobs?job=8.batch", "Job 8 completed."),
        ("./hosts?host=H1.example.org", "h1 was unfit"),
        ("./jobs?job=99&in=lab", "no job '99'"),
    ],
)
def test_a_job_or_host_is_found_as_people_name_it(built, url, answer):
    assert answer in built(lookalikes).show(url).text


def test_each_count_opens_as_many_rows(built):
    show = built(demo).show
    counts = [
        ("./incidents?view=warnings", "warnings", "First warnings", "first_warnings"),
        ("./incidents?view=warnings", "warnings", "Failures", "watched_failures"),
        ("./incidents?view=signals", "signals", "Incidents", "incidents"),
        ("./drains", "holders", "Drains", "drains"),
    ]
    for url, table, column, behind in counts:
        cells = [row[column] for row in show(url).cells(table)]
        assert any(count != "0" for count, _ in cells)
        assert [str(len(rows_behind(show, target, behind))) for _, target in cells] == [n for n, _ in cells]
    cards = [
        ("./drains", "Open now", "drains"),
        ("./drains?view=deadline", "Jobs killed", "killed"),
        ("./drains?view=deadline", "Drains cut short", "cut_short"),
        ("./hosts", "Down", "ranking"),
        ("./hosts", "Unfit", "health"),
        ("./hosts", "Suspect", "health"),
        ("./exclusions", "Hosts excluded", "list"),
        ("./exclusions?replay=1&repeat_failures=1&cap=50", "Failures on listed hosts", "failures_avoided"),
        ("./data", "Stale", "sources"),
    ]
    for url, label, behind in cards:
        count, target = show(url).card(label)
        assert str(len(rows_behind(show, target, behind))) == count.split()[0], label


def test_a_deadline_lists_each_job_that_it_would_kill_once(built):
    page = built(lookalikes).show("./drains?period=all&view=deadline&deadline=1h")
    killed = [
        (row["job_id"], row["attempt"], row["host"], row["gpu_hours"]) for row in page.tables["killed"].rows
    ]
    # Each had run for 160 minutes by its first deadline.
    assert killed == [
        ("8", 1, "h3", pytest.approx(16 * 160 / 60)),
        ("7", 2, "h2", pytest.approx(8 * 160 / 60)),
    ]
    # 24 GPUs lose half an hour since a checkpoint, and ten minutes to restart.
    assert "They had run for 64 GPU-hours, and would lose about 16." in page.text


def test_a_drivers_ratio_stands_beside_the_count_that_it_is_of(built):
    rows = built(demo).show("./incidents?view=rates&by=driver").tables["drivers"].rows
    assert any(row["times_others"] for row in rows)
    for row in rows:
        ratios = {measure: row[f"times_{measure}"] for measure in ("failures", "driver_failures")}
        assert ratios.pop(row["measure"]) == row["times_others"]
        assert list(ratios.values()) == [None]


def test_a_failure_shows_the_lines_before_it(built):
    page = built(lookalikes).show("./incidents?host=h1&at=2026-04-01T00:00:00Z")
    earlier = [(row["signal"], row["before_seconds"]) for row in page.tables["earlier_events"].rows]
    assert earlier == [("Xid 63", 3600)]


def test_a_trial_policy_shows_who_joins_and_leaves_and_both_costs(built):
    show, priced = built(demo).show, Settings.model_validate({"slo": {"gpu_hour_price": 2}})
    # Unfit hosts stay out under any policy, so only a lenient one has hosts to let go.
    lenient = priced.with_exclusion(repeat_failures=1, cap=0.5)
    for settings, query, change in (
        (priced, "repeat_failures=1&cap=50", "joins"),
        (lenient, "cap=0", "leaves"),
    ):
        yours = {row["host"] for row in show("./exclusions", settings).tables["list"].rows}
        page = show(f"./exclusions?{query}", settings)
        trial = {row["host"] for row in page.tables["list"].rows}
        moves = {row["host"]: row["change"] for row in page.tables["trial_hosts"].rows}
        assert moves == dict.fromkeys(trial ^ yours, change) != {}
        costs = [row["daily_cost"] for row in page.tables["trial_cost"].rows]
        assert costs == [len(hosts) * 8 * 24 * 2 for hosts in (yours, trial)]


def test_health_is_what_the_command_says(built):
    site = built(lookalikes)
    rows = site.show("./hosts?view=health&cluster=lab").tables["health"].rows
    assert (rows[0]["host"], rows[0]["health"], rows[-1]["health"], len(rows)) == ("h1", "unfit", "fit", 4)
    assert site.json("host", "h1")["reason"].startswith(rows[0]["reason"])


def test_corrections_show_on_data_and_on_their_own_host_and_job(site):
    sacct(site)
    site.run("record", "repair", "gpu[01-02]", "--step", "reboot", "--note", "Fans").check_returncode()
    site.run("override", "5", "--cause", "user", "--note", "Own bug").check_returncode()
    changes = {
        "./data?view=corrections": ["override", "repair"],
        "./hosts?host=gpu02&view=changes": ["repair"],
        "./hosts?host=gpu03&view=changes": [],
        "./jobs?job=5": ["override"],
    }
    snapshot = Snapshot(site.open())
    for url, expected in changes.items():
        assert [row["change"] for row in Shown(snapshot, url).tables["changes"].rows] == expected


def test_intervals_sort_by_their_low_end(built):
    page = built(demo).show("./incidents?view=rates")
    target = next(link for link in page.links if "_low" in link)
    lows = [float(row["95% interval"][0].split()[0]) for row in built(demo).show(target).cells("rates")]
    assert lows == sorted(lows, reverse=True) != sorted(lows, key=str, reverse=True)


def test_no_page_shows_an_internal_name(built):
    views = list(crawl(built(demo).snapshot))
    for each in views:
        if each.view.page not in ("", "data") and (each.view.page != "jobs" or each.view.get("job")):
            prose = re.sub(r'<code>.*?</code>|<span class="place">.*?</span>|<[^>]*>', " ", each.html)
            names = re.findall(r"\b(?:gpu|node|is|shared)_[a-z]+\b", prose)
            assert not names, each.view.here()


def test_a_drain_is_not_due_before_its_warning(site):
    """Drains take a day, and failure has followed five such warnings within an hour."""
    day = history.DAYS
    facts = [
        *history.fleet("h[1-7]", days=10),
        *history.job("COMPLETED", 0, day + 10, "h7", "1"),
        *history.drain(10, day + 10, day + 20, "h7"),
        *history.job("RUNNING", 9 * day, None, "h6", "2"),
        *history.xid(63, 10 * day - 30, "h6"),
    ]
    for number in range(1, 6):
        facts += history.xid(63, number * day, f"h{number}") + history.xid(
            48, number * day + 60, f"h{number}"
        )
    page = shown(site.land(*facts), "./incidents?view=warnings&flags_rows=9")
    flag = next(row for row in page.tables["flags"].rows if row["host"] == "h6")
    assert flag["drain_by"] == flag["flagged_at"]
    assert {row["Drain by"][0] for row in page.cells("flags")} == {"at once"}
    assert "5 of 5 GPU memory warnings" in page.text


def test_no_time_limit_is_not_an_unknown_one(built, site):
    rows = built(lookalikes).show("./drains?period=all&view=list").cells("drains")
    pages = {row["Drain of"][0]: built(lookalikes).show(row["Drain of"][1]).text for row in rows}
    assert "Time limit: none." in pages["h2"] and "Time limit: 1 d." in pages["h3"]
    lines = [line.split("|") for line in (FIXTURES / "slurm/sacct_parsable2_D.txt").read_text().splitlines()]
    unlimited = built(sacct).tuples("select distinct job_id from jobs where is_unlimited")
    # The name of job 20 has a line break.
    printed = {cells[0].replace("line2", "20") for cells in lines if "UNLIMITED" in cells}
    assert {job for (job,) in unlimited} == printed
    times = {"submission": 1772409600, "start": 1772409600, "end": 1772409660}
    limit = {"set": False, "infinite": True, "number": 0}
    job = {"job_id": 1, "state": {"current": ["COMPLETED"]}, "derived_exit_code": 0, "nodes": "h1"}
    site.ingest(
        "sacct", site.write("j.json", json.dumps({"jobs": [job | {"time": times | {"limit": limit}}]}))
    )
    assert site.tuples("select time_limit_seconds, is_unlimited from jobs") == [(None, True)]


def test_a_typo_in_the_calculator_keeps_what_was_typed(built):
    page = built(demo).show("./incidents?view=calculator&gpus=512&rate=6,5x")
    values = {block.parameter: block.value for block in page.blocks if hasattr(block, "parameter")}
    assert (values["gpus"], values["rate"]) == (512, "6,5x")
    assert "must be a number" in page.text and "Chance of interruption" not in page.text


@pytest.mark.parametrize(
    ("url", "key", "name"),
    [
        ("./jobs?job=8", "timeline", "gpuledger-jobs-8-timeline.csv"),
        ("./hosts?host=h2&period=7d", "outages", "gpuledger-hosts-h2-outages-2026-04-04-to-2026-04-11.csv"),
        ("./drains?cluster=lab&period=all", "drains", "gpuledger-drains-lab-2026-03-02-to-2026-04-11.csv"),
    ],
)
def test_a_downloads_name_says_what_it_holds(built, url, key, name):
    page = built(lookalikes).show(url)
    assert page.tables[key].file_name(page.view) == name


def test_job_success_is_not_green_while_a_cluster_is_silent_or_has_job_records_alone(built):
    show = built(met_by_half_the_fleet).show
    assert 'Job success<span class="badge good">met' in show("./?cluster=lab").html
    for url, doubt in (
        ("./", "alone in bare,"),
        ("./?pool=p", "records that cover only 50.0% of the period"),
    ):
        assert doubt in show(url).text and "badge good" not in show(url).html


def test_the_overviews_lead_owns_up_to_unknown_hours_and_unseen_drains_are_no_zero(built):
    show = built(met_by_half_the_fleet).show
    assert "the platform lost at least 1.33; 50% is unknown." in show("./?pool=p").text
    hours = {row[""][0]: row["GPU-hours"][0] for row in show("./?cluster=lab").cells("gpu_hours")}
    assert hours["Stranded by drains"] == "none known"


def test_a_teams_zero_opens_an_empty_list(built):
    show = built(met_by_half_the_fleet).show
    count, target = show("./jobs?view=teams&cluster=lab").cells("accounts")[0]["driver"]
    assert (count, "account=vision" in target, show(target).tables["attempts"].rows) == ("0", True, [])
