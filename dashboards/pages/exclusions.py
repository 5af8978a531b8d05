"""Which hosts should stay out, what does that cost, and how is it applied?"""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from markupsafe import escape

from gpuledger.dashboards.kit.blocks import Blocks, Code, Control, Toolbar
from gpuledger.dashboards.kit.coverage import FAILURES, SIGNALS
from gpuledger.dashboards.kit.downloads import OfferedList
from gpuledger.dashboards.kit.markup import Card, answer, cards, heading, joined, link, note, notice
from gpuledger.dashboards.kit.parts import as_rows, judged_at
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount, minute, percent
from gpuledger.dashboards.pages import domains, replay
from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.listing import ExclusionList
from gpuledger.models.exclusion.selection import Entry
from gpuledger.models.exports import FORMATS, export, unwritable
from gpuledger.models.settings import Settings
from gpuledger.models.text.durations import DAY
from gpuledger.models.text.tabular import counted, to_csv
from gpuledger.queries.domains import domain_notes
from gpuledger.queries.exclusions import exclusion_list, narrowed_to
from gpuledger.queries.exclusions.audit import diff, last_export
from gpuledger.queries.schedulers import only_scheduler

# Setting: label, the size of one unit of the control, and its least, most and step.
_POLICY_CONTROLS: dict[str, tuple[str, float | timedelta, tuple[float, float, float]]] = {
    "repeat_failures": ("Failures (0: rule off)", 1, (0, 100, 1)),
    "repeat_window": ("Within (days)", timedelta(days=1), (0.01, 3650, 1)),
    "hold": ("Until quiet for (days)", timedelta(days=1), (0.01, 3650, 1)),
    "risk_above": ("Risk above (%, 0: off)", 0.01, (0, 100, 1)),
    "cap": ("Cap (% of hosts)", 0.01, (0, 100, 0.5)),
}
_USE = {
    "slurm": 'sbatch --exclude="$({exclude})" train.sh',
    "k8s-affinity": "{exclude}  # goes into the pod's spec",
    **{name: "{exclude} | sh" for name, each in FORMATS.items() if each.is_script},
}


def page(view: View) -> Blocks:
    settings, tried = _policy(view)
    classes = {"": "Any work", **{name: name for name in settings.exclusion.classes}}
    workload_class = view.choice("class", classes) or None
    as_of, is_current = judged_at(view)
    listing = view.snapshot.ask(exclusion_list, replace(view.fleet, until=as_of), settings, workload_class)
    cost = listing.capacity
    yield answer(
        f"Keep {cost.hosts:,} of {counted(cost.fleet_hosts, 'host')} out of scheduling."
        if cost.hosts
        else "The exclusion list is empty."
        if FAILURES.share(view)
        else "Which hosts should stay out is unknown.",
        f"As of {minute(as_of, view.zone)}, under {'a trial' if tried else 'your'} policy.",
    )
    yield from _warnings(view, listing, is_current)
    yield from SIGNALS.warning(view, "A host with a bad GPU may be missing from the list.")
    changes = diff(
        last_export(view.snapshot.ledger.folder.root, listing) if is_current else None, listing.hosts
    )
    yield cards(
        Card(
            "Hosts excluded",
            f"{cost.hosts:,}",
            f"{percent(cost.host_share)} of the fleet.",
            view.here() + "#list",
        ),
        Card(
            "GPUs set aside",
            "unknown" if cost.gpus is None else f"{cost.gpus:,}",
            f"Share of all GPUs: {percent(cost.gpu_share)}.",
            view.here() + "#list",
        ),
        Card(
            "Left out",
            f"{len(listing.left_out):,}",
            "They meet a rule, but are capped, kept or gone.",
            view.here() + "#left_out" if listing.left_out else None,
        ),
        Card(
            "Since the last export",
            f"+{len(changes.added):,} −{len(changes.removed):,}",
            f"Of {minute(changes.since, view.zone)}.",
            view.here() + "#changed" if changes.added or changes.removed else None,
        )
        if changes.since
        else Card(
            "Since the last export",
            "no export",
            "The command line records each one." if is_current else "Only a current list is compared.",
        ),
    )
    host = Column("host", target=view.host_link)
    columns: list[Column | str] = [
        host,
        "reason",
        Column("evidence", show=_lines),
        Column("expires_at", blank="further notice"),
    ]
    offered = OfferedList(view, replace(view.fleet, until=as_of), settings, workload_class, is_current)
    as_csv = offered.download("exclusion-list.csv", lambda listing: to_csv(as_rows(listing.hosts)))
    yield Table("list", as_rows(listing.hosts), columns, "No host is listed.", download=as_csv)
    if listing.domains:
        yield from domains.costs(listing.domains)
    if listing.devices:
        yield heading(
            "One GPU could stay out in place of its host",
            "All the evidence is about that GPU. Choose the format that taints single GPUs.",
        )
        yield Table(
            "devices",
            as_rows(listing.devices),
            [host, Column("name", "Device"), Column("driver", "DRA driver")],
            shown=5,
        )
    yield from _how_to_apply(view, settings, workload_class, as_of, is_current, bool(tried))
    yield from _policy_controls(view, tried, classes)
    if tried:
        scope = replace(view.fleet, until=as_of)
        yield from _trial(
            view, view.snapshot.ask(exclusion_list, scope, view.settings, workload_class), listing
        )
    yield from replay.section(view, settings.exclusion, workload_class)
    if changes.since and (changes.added or changes.removed):
        yield heading("Changes since the last export")
        yield _moves_table(view, "changed", changes.added, changes.removed)
    if listing.left_out:
        yield heading("Left out")
        yield Table(
            "left_out",
            as_rows(listing.left_out),
            [host, "reason", Column("why_not", "Why it is not listed")],
            shown=5,
        )


def _moves_table(view: View, key: str, joining: Sequence[Entry], leaving: Sequence[Entry]) -> Table:
    rows = [
        {
            "cluster": each.cluster,
            "host": each.host,
            "change": change,
            "gpus": each.gpus,
            "reason": each.reason,
        }
        for change, entries in (("joins", joining), ("leaves", leaving))
        for each in entries
    ]
    columns: list[Column | str] = [
        Column("host", target=view.host_link),
        "change",
        "gpus",
        Column("reason", "Listed for"),
    ]
    return Table(key, rows, columns, "The same hosts are listed.")


def _trial(view: View, yours: ExclusionList, trial: ExclusionList) -> Blocks:
    def only_in(listing: ExclusionList, other: ExclusionList) -> list[Entry]:
        names = {(each.cluster, each.host) for each in other.hosts}
        return [each for each in listing.hosts if (each.cluster, each.host) not in names]

    joining, leaving = only_in(trial, yours), only_in(yours, trial)
    yield heading(
        f"Under the trial policy, {len(joining):,} would join the list and {len(leaving):,} would leave it"
    )
    price, rows = view.settings.slo.gpu_hour_price, []
    for name, cost in (("Yours", yours.capacity), ("The trial", trial.capacity)):
        daily = None if price is None or cost.gpus is None else cost.gpus * 24 * price
        rows.append({"policy": name, **vars(cost), "daily_cost": daily})
    columns: list[Column | str] = [
        "policy",
        Column("hosts", "Hosts excluded"),
        Column("host_share", "Of the fleet", show=percent),
        Column("gpus", "GPUs set aside"),
    ]
    if price is not None:
        columns.append(
            Column("daily_cost", f"{view.settings.slo.currency} a day", show=amount, blank="unknown")
        )
    yield Table("trial_cost", rows, columns)
    yield _moves_table(view, "trial_hosts", joining, leaving)


def _lines(evidence: list[str]) -> str:
    more = [f"{len(evidence) - 3:,} earlier, then:"] if len(evidence) > 3 else []
    return joined(note(escape(line)) for line in (*more, *evidence[-3:]))


def _warnings(view: View, listing: ExclusionList, is_current: bool) -> Blocks:
    if not is_current:
        why = "the period ends in the past" if view.scope.until else "the data is stale"
        yield notice(f"This is not today's list, because {why}. Do not apply it to a live cluster.", "warn")
    for age in listing.freshness:
        if age.is_stale:
            yield notice(f"{age.complaint}.", "warn")
    in_their_table = domain_notes(listing.domains)
    yield from (notice(text) for text in listing.notes if text not in in_their_table)


def _configured_value(view: View, name: str) -> float:
    value = getattr(view.settings.exclusion, name)
    return 0.0 if value is None else round(float(value / _POLICY_CONTROLS[name][1]), 8)


def _policy(view: View) -> tuple[Settings, dict[str, float | timedelta | None]]:
    """The settings with the link's changes, and those changes."""
    tried: dict[str, float | timedelta | None] = {}
    for name, (_, unit, (least, most, _)) in _POLICY_CONTROLS.items():
        value = view.number(name, _configured_value(view, name), least, most)
        if value != _configured_value(view, name):
            setting = value * unit if isinstance(unit, timedelta) else round(value * unit, 10)
            tried[name] = (
                round(value) if unit == 1 else (setting or None) if name == "risk_above" else setting
            )
    return view.settings.with_exclusion(**tried), tried


def _policy_controls(
    view: View, tried: dict[str, float | timedelta | None], classes: dict[str, str]
) -> Blocks:
    yield heading(
        "Try another policy",
        "It changes only this page and its link. What a pool or a class sets for itself still holds.",
    )
    controls = []
    for name, (label, _, bounds) in _POLICY_CONTROLS.items():
        value = view.number(name, _configured_value(view, name), *bounds[:2])
        controls.append(Control("number", name, label, value, bounds=bounds))
    if len(classes) > 1:
        controls.append(Control("select", "class", "Workload class", view.choice("class", classes), classes))
    yield Toolbar(controls)
    if tried:
        reset = link("Back to your policy", view.here(**dict.fromkeys(_POLICY_CONTROLS)), keeps_scroll=True)
        yield note(joined(["To keep this policy, put these lines in gpuledger.toml. ", reset]))
        yield Code("\n".join(["[exclusion]", *(_toml_line(*change) for change in tried.items())]))


def _toml_line(name: str, value: float | timedelta | None) -> str:
    if value is None:
        return f"# and remove {name}"
    return (
        f'{name} = "{value.total_seconds() / DAY:.10g}d"'
        if isinstance(value, timedelta)
        else f"{name} = {value:g}"
    )


def _how_to_apply(
    view: View,
    settings: Settings,
    workload_class: str | None,
    as_of: datetime,
    is_current: bool,
    is_trial: bool,
) -> Blocks:
    meanings = {name: each.meaning for name, each in FORMATS.items()}
    is_kubernetes = view.snapshot.ask(only_scheduler, view.fleet.cluster) == "k8s"
    name = view.choice("format", meanings, "k8s-taints" if is_kubernetes else "slurm")
    chooser = Control("select", "format", "Format", name, meanings, width=380)
    scope = replace(view.fleet, until=as_of)
    if len(view.clusters) > 1:
        scope = view.snapshot.ask(narrowed_to, scope, FORMATS[name].scheduler)
    listing = view.snapshot.ask(exclusion_list, scope, settings, workload_class)
    yield heading("Apply the list", "The app changes nothing. Download the list, or run the command.")
    try:
        listing.require_fresh()
        export(listing, name)
    except Refusal as refusal:
        yield Toolbar([chooser])
        yield notice(str(refusal).replace("with --cluster", "above"), "warn")
        return
    offered = OfferedList(view, scope, settings, workload_class, is_current)
    yield Toolbar([chooser, offered.download(FORMATS[name].file_name, lambda each: export(each, name))])
    options = {"cluster": view.fleet.cluster, "pool": view.fleet.pool, "class": workload_class}
    options["as-of"] = None if is_current else as_of.isoformat()
    words = [f"--{option}={value}" for option, value in options.items() if value]
    yield Code(
        _USE.get(name, "{exclude}").format(
            exclude=shlex.join(["gpuledger", "exclude", "--format", name, *words])
        )
    )
    if is_current:
        yield note(
            "Or let `gpuledger apply --confirm` keep the schedulers in gpuledger.toml in line with the list."
        )
    if is_trial:
        yield note(
            "The download follows the trial policy. The command will once the policy is in gpuledger.toml."
        )
    if odd := unwritable(listing, name):
        yield notice(f"Not written, since a scheduler would refuse the name: {', '.join(odd[:20])}.", "warn")
