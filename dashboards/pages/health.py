"""Each host's health, as `exclude`, `gate` and the alerts read it."""

from dataclasses import replace

from markupsafe import Markup

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.coverage import FAILURES, SIGNALS
from gpuledger.dashboards.kit.markup import Card, Tone, badge, heading
from gpuledger.dashboards.kit.parts import filter_note, judged_at
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import minute
from gpuledger.models.exclusion.health import HostHealth
from gpuledger.queries.browse.fleet import hosts_in_service
from gpuledger.queries.exclusions import assess

# Worst first. Fit says only that no fault is known, so it is not green.
_TONES: dict[str, Tone] = {"unfit": "bad", "suspect": "warn", "unknown": "warn", "fit": "plain"}


def _hosts(view: View) -> list[HostHealth]:
    assessment = view.snapshot.ask(assess, replace(view.fleet, until=judged_at(view)[0]), view.settings)
    chosen = view.ask(hosts_in_service)
    return [each for key, each in assessment.hosts.items() if each.is_in_fleet and key in chosen]


def by_host(view: View) -> dict[tuple[str, str], str]:
    return {(each.cluster, each.host): each.health for each in _hosts(view)}


def as_badge(health: str) -> Markup:
    return badge(health, _TONES[health])


def summary_cards(view: View) -> list[Card]:
    healths: list[str] = [each.health for each in _hosts(view)]

    def card(label: str, health: str, detail: str) -> Card:
        count = healths.count(health)
        value = (
            f"{count:,}"
            if health == "unknown"
            else (SIGNALS if health == "unfit" else FAILURES).count(view, count)
        )
        return Card(label, value, detail, view.link("hosts", view="health", status=health))

    return [
        card("Unfit", "unfit", "A fault, and no repair seen."),
        card("Suspect", "suspect", "They meet a rule of the policy."),
        *([card("Health unknown", "unknown", "Their data is stale.")] if "unknown" in healths else []),
    ]


def section(view: View) -> Blocks:
    status = view.choice("status", dict.fromkeys(("", *_TONES), ""))
    hosts = [each for each in _hosts(view) if status in ("", each.health)]
    hosts.sort(key=lambda each: list(_TONES).index(each.health))
    yield heading("Each host's health", f"As of {minute(judged_at(view)[0], view.zone)}. Worst first.")
    yield from SIGNALS.warning(view, "Fit means that no fault is known: one could have gone unseen.")
    yield from filter_note(view, {"status": status})
    columns: list[Column | str] = [
        Column("host", target=view.host_link),
        Column("health", show=as_badge),
        Column("reason", "Why"),
        "unfit_since",
        Column("is_listed", "On the exclusion list"),
    ]
    names = ("cluster", "host", "pool", "health", "reason", "unfit_since", "is_listed")
    rows = [{name: getattr(each, name) for name in names} for each in hosts]
    yield Table("health", rows, columns, "None is known.", 25)
