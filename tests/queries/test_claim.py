"""A claim under a service agreement, on made-up histories. March 2026 begins a day before T0."""

import random
from dataclasses import replace
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from gpuledger.models.errors import Refusal
from gpuledger.models.settings.slo import Contract
from gpuledger.queries.availability import availability
from gpuledger.queries.reliability.claim import contract_for, sla_claim
from gpuledger.queries.scope import Scope
from tests.queries.history import DAYS, HOURS, covered, down, every, given, hosts, xid

TIERS = [{"below": 0.99, "credit": 0.25}, {"below": 0.999, "credit": 0.1}]
MARCH = [*hosts("h[1-2]"), *covered(-DAYS, 30 * DAYS)]
HOST_HOURS = 2 * 31 * 24


def claim_of(case, zone=UTC, scope=None, **terms):
    contract = Contract(cluster=case.cluster, tiers=TIERS, monthly_fee=1000, **terms)
    return sla_claim(case.ledger, scope or case.scope, contract, zone)


@given(
    MARCH,
    xid(
        79,
        55,
        message="NVRM: Xid (PCI:0000:10:00): 79, pid=7, name=secretnet",
        source="/logs/kern.log",
        line=3,
    ),
    down(60, 60 + 3 * HOURS, source="/home/ana/events.txt", line=7),
    down(DAYS, DAYS + 10 * HOURS, reason="firmware", is_planned=True),
    down(2 * DAYS, 2 * DAYS + 20 * HOURS, reason="gpuledger:repeat", state="drained"),
    down(3 * DAYS, 3 * DAYS + 30 * HOURS, "h2", "filled the disk", cause="user"),
    down(6 * DAYS, 6 * DAYS + 4, "h2"),
)
def test_a_claim_lists_each_outage_with_its_evidence_and_says_why_others_are_excluded(case):
    claim = claim_of(case, shortest_outage="5m")
    (outage,), (credit,) = claim.outages, claim.credits
    assert (outage.host, outage.seconds, outage.evidence[0]) == ("h1", 3 * 3600, "events.txt:7")
    assert outage.evidence[1].startswith("Xid 79 at 2026-03-02 00:55:00 UTC, kern.log:3: NVRM: Xid")
    assert "secretnet" not in outage.evidence[1]
    assert [(each.excluded_because, each.seconds / 60) for each in claim.excluded] == [
        ("planned", 600),
        ("drained by gpuledger", 1200),
        ("the contract excludes the cause user", 1800),
        ("shorter than 5 min", 4),
    ]
    assert credit.availability == pytest.approx(1 - 3 / (HOST_HOURS - 10))
    assert (credit.credit_share, credit.credit) == (0.1, 100)
    as_up = claim_of(case, shortest_outage="5m", maintenance="up").credits[0]
    assert as_up.availability == pytest.approx(1 - 3 / HOST_HOURS)


@given(
    MARCH,
    down(0, HOURS, "h1", "fork bomb", cause="user"),
    down(HOURS, 49 * HOURS, "h1", "GPU dead", cause="hardware"),
    down(2 * HOURS, 3 * HOURS, "h1", "fan", cause="hardware", origin="list"),
    down(0, 2 * HOURS, "h2", "PSU", cause="hardware"),
    down(HOURS, 30 * HOURS, "h2", "kept by a user", cause="user", origin="list"),
)
def test_an_outage_is_claimed_for_the_time_in_which_its_cause_is_the_suppliers(case):
    claim = claim_of(case)
    assert [(each.host, each.reason, each.seconds / 3600) for each in (*claim.outages, *claim.excluded)] == [
        ("h1", "GPU dead", 48),
        ("h2", "PSU", 2),
        ("h1", "fork bomb", 1),
        ("h2", "kept by a user", 28),
    ]
    assert claim_of(case, excluded_causes=[]).credits[0].down_seconds == 79 * 3600


@given(every(down(day * DAYS, (day + 1) * DAYS, origin="list") for day in (-5, 3, 35)))
def test_without_an_inventory_no_credit_for_the_fleet_is_certain(case):
    fleet, host = (
        claim_of(case, scope=case.during(0, DAYS), per=per).credits[0] for per in ("fleet", "host")
    )
    assert (fleet.credit, fleet.credit_low, fleet.credit_high, host.credit) == (None, 0, 250, 250)


@given(hosts("h[1-2]"), covered(-DAYS, 10 * DAYS), down(0, 2 * HOURS))
def test_unknown_time_is_not_up_so_part_of_a_month_gives_a_range(case):
    (credit,) = claim_of(case).credits
    assert credit.unknown_seconds == 2 * 20 * 86400
    assert credit.availability == pytest.approx(1 - 2 / (2 * 11 * 24))
    assert (credit.credit, credit.credit_low, credit.credit_high) == (None, 100, 250)


@given(MARCH, down(0, HOST_HOURS * HOURS / 1000))
def test_a_month_exactly_on_a_tiers_bound_earns_nothing_but_its_worst_host_does(case):
    assert claim_of(case).credits[0].credit == 0
    assert [(each.host, each.credit) for each in claim_of(case, per="host").credits] == [
        ("h1", 100),
        ("h2", 0),
    ]


@given(hosts(), covered(-DAYS, 60 * DAYS), down(30 * DAYS - 3 * HOURS, 30 * DAYS + HOURS))
def test_an_outage_is_cut_at_local_midnight_and_its_whole_length_decides_if_it_is_too_short(case):
    period = case.during(5 * DAYS, 40 * DAYS)
    claim = claim_of(case, ZoneInfo("Europe/Berlin"), period, shortest_outage="2h")
    assert [(each.month, each.seconds / 3600) for each in claim.outages] == [("2026-03", 1), ("2026-04", 3)]


def tangle(seed):
    draw = random.Random(seed)
    spans = [
        (start, start + draw.randrange(3 * DAYS)) for start in draw.sample(range(-2 * DAYS, 31 * DAYS), 30)
    ]
    kinds = [{}, {"cause": "user"}, {"is_planned": True}, {"reason": "gpuledger:repeat", "state": "drained"}]
    return [
        *hosts("h[1-2]"),
        *covered(-DAYS, 12 * DAYS),
        *covered(14 * DAYS, 30 * DAYS),
        *every(down(*span, draw.choice(("h1", "h2")), **draw.choice(kinds)) for span in spans),
        *down(29 * DAYS, None),
    ]


@pytest.mark.parametrize("_", [pytest.param(seed, marks=given(tangle(seed))) for seed in range(6)])
def test_the_listed_outages_add_up_to_the_down_and_planned_time(case, _):
    march = case.during(-DAYS, 30 * DAYS)
    claim, seconds = claim_of(case, scope=march), availability(case.ledger, march).host_seconds
    (credit,) = claim.credits
    planned = sum(each.seconds for each in claim.excluded if each.excluded_because == "planned")
    assert planned == seconds["planned"]
    assert sum(each.seconds for each in claim.outages) == credit.down_seconds > 0
    assert credit.down_seconds + credit.unclaimed_seconds - planned == seconds["down"]
    assert credit.unknown_seconds == seconds["unknown"] > 0


def test_a_claim_is_for_the_hosts_of_exactly_one_contract():
    north, train = Contract(cluster="north"), Contract(cluster="north", pool="train")
    assert contract_for(Scope(), [train]) is train
    assert contract_for(Scope("north"), [train, north]) is north
    for scope in (Scope(), replace(Scope("north"), pool="debug")):
        with pytest.raises(Refusal, match="--cluster north --pool train; --cluster north"):
            contract_for(scope, [train, north])


def test_a_tier_written_in_percent_is_refused():
    with pytest.raises(ValidationError, match="less than or equal to 1"):
        Contract(tiers=[{"below": 99.9, "credit": 10}])
