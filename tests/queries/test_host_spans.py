"""Past periods keep their figures when a host changes."""

import os

import pytest

from gpuledger.models.settings import Settings
from gpuledger.queries.availability import availability, availability_by
from gpuledger.queries.reliability.downtime import monthly_downtime
from gpuledger.queries.scope import Scope
from tests.queries.history import DAYS, covered, down, job, xid
from tests.support import T0, at


def load(site, text, day, name="hosts.csv"):
    path = site.write(name, text)
    os.utime(path, (at(day).timestamp(),) * 2)
    return site.ingest("hosts", path, cluster="lab")[0]


def spans(site, columns):
    rows = site.tuples(f"select valid_from, {columns} from host_spans where host = 'h1' order by 1")
    return [((since - T0).days if since >= T0 else None, *rest) for since, *rest in rows]


def test_a_move_leaves_the_time_before_it_alone(site):
    jobs = job(start=DAYS, end=2 * DAYS, on="h[1-2]") + job(start=6 * DAYS, end=7 * DAYS, on="h[1-2]", id="2")
    site.land(*covered(0, 10 * DAYS), *down(DAYS, 2 * DAYS), *xid(79, DAYS), *jobs)
    load(site, "host,gpus,pool\nh[1-2],8,train\n", 3)
    before = Scope(pool="train", since=at(), until=at(5))
    with site.open() as ledger:
        reported = availability(ledger, before)
    load(site, "host,gpus,pool\nh1,4,infer\nh2,8,train\n", 5)
    with site.open() as ledger:
        assert availability(ledger, before) == reported
        assert (reported.availability, reported.outages) == (pytest.approx(0.9), 1)
        pools = availability_by(ledger, Scope(), "pool")
        assert [(row.host, row.pool) for row in monthly_downtime(ledger, Scope(), T0.tzinfo)] == [
            ("h1", "infer"),
            ("h2", "train"),
        ]
    assert [(each.group, each.outages, sum(each.gpu_seconds.values()) / 86400) for each in pools] == [
        ("train", 1, 15 * 8),
        ("infer", 0, 5 * 4),
    ]
    assert site.tuples("select job_id, pool from jobs order by 1") == [("1", "train"), ("2", "mixed")]
    assert site.tuples("select gpus, pool from hosts where host = 'h1'") == [(4, "infer")]


def test_a_first_value_reaches_back_and_later_ones_count_from_their_file(site):
    load(site, "host,pool,rack\nh1,train,\n", 1)
    load(site, "host,pool\nh1,train\n", 6)
    load(site, "host,pool,rack\nh1,infer,r1\n", 3, "other.csv")
    load(site, "host,rack\nh1,\n", 8, "racks.csv")
    assert spans(site, "pool, rack") == [
        (None, "train", "r1"),
        (3, "infer", "r1"),
        (6, "train", "r1"),
        (8, "train", None),
    ]


def test_an_inventory_that_is_written_anew_keeps_only_the_ends_of_each_value(site):
    notices = [load(site, f"host,pool\nh1,{pool}\n", day).notices for day, pool in enumerate("aaaabaaa")]
    assert spans(site, "pool") == [(None, "a"), (4, "b"), (5, "a")]
    kept = site.tuples("select observed_at from landed.inventory_cells where field = 'pool' order by 1")
    assert kept == [(at(day),) for day in (0, 3, 4, 5, 7)]
    assert [day for day, said in enumerate(notices) if "valid_from" in str(said)] == [4, 5]


def test_valid_from_backdates_a_change_over_what_older_files_said(site):
    load(site, "host,pool\nh1,train\n", 1)
    load(site, "host,pool\nh1,typo\n", 6)
    load(site, "host,pool,valid_from\nh1,infer,2026-03-06\n", 9, "moves.csv")
    assert spans(site, "pool") == [(None, "train"), (4, "infer")]


@pytest.mark.parametrize(
    "text",
    [
        "host,pool,gpus,valid_from\nh1,train,8,\nh1,infer,4,2026-03-06\n",
        "host,pool,gpus,in_service_from,in_service_to\nh1,infer,4,2026-03-06,\nh1,train,8,,2026-03-05\n",
    ],
)
def test_one_file_may_hold_a_hosts_history(site, text):
    load(site, text, 9)
    assert spans(site, "pool, gpus") == [(None, "train", 8), (4, "infer", 4)]
    assert site.tuples("select in_service_from, in_service_to from hosts") == [(None, None)]


@pytest.mark.parametrize("is_one_file", [True, False])
def test_a_renamed_host_serves_under_both_names(site, is_one_file):
    site.settings = Settings(aliases={"old": "h1"})
    site.land(*covered(0, 10 * DAYS), *down(DAYS, 2 * DAYS, "old"), *down(7 * DAYS, 8 * DAYS))
    header, old, new = (
        "host,rack,in_service_from,in_service_to\n",
        "old,r1,2026-03-02,2026-03-07\n",
        "h1,r2,2026-03-07,\n",
    )
    load(site, header + old + (new if is_one_file else ""), 9)
    if not is_one_file:
        load(site, header + new, 5, "new.csv")
    with site.open() as ledger:
        seconds = availability(ledger, Scope()).host_seconds
    assert (seconds["down"], seconds["up"]) == (2 * 86400, 8 * 86400)
