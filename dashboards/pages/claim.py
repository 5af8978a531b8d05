"""An SLA claim: each month's credit, the outages behind it, and those that were excluded."""

from dataclasses import replace
from functools import partial

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.counted import counted_blocks
from gpuledger.dashboards.kit.coverage import STATES
from gpuledger.dashboards.kit.markup import heading, joined, link, note, notice, raw
from gpuledger.dashboards.kit.parts import as_rows, inventory_warnings, no_states
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import minute
from gpuledger.models.errors import Refusal
from gpuledger.models.settings.slo import Contract
from gpuledger.models.text.tabular import Row, counted, format_range, format_share
from gpuledger.queries.reliability.claim import Claim, contract_for, sla_claim


def section(view: View) -> Blocks:
    try:
        contract = contract_for(view.scope, view.settings.slo.contract)
    except Refusal:
        yield heading("Choose a contract", "A claim is for the hosts of exactly one.")
        for each in view.settings.slo.contract:
            yield note(
                link(f"The contract for {_whose(each)}", view.here(cluster=each.cluster, pool=each.pool))
            )
        return
    hosts = {"cluster": contract.cluster or "", "pool": contract.pool or ""}
    view = replace(
        view, parameters={name: each for name, each in {**view.parameters, **hosts}.items() if each}
    )
    yield from counted_blocks(view, _claim(view, contract))


def _claim(view: View, contract: Contract) -> Blocks:
    if not STATES.share(view):
        yield heading("What can be claimed is unknown")
        yield notice(no_states(view))
        return
    claim = view.ask(sla_claim, contract, view.zone)
    title = f"{counted(claim.outage_count, 'outage')} to claim for {_whose(contract)}"
    if contract.tiers and contract.monthly_fee is not None:
        title += f", and a credit of {format_range(*claim.credit_range, _money)} {view.settings.slo.currency}"
    yield heading(
        title,
        joined(
            [
                f"Tiers are for whole months, so it runs from {minute(claim.since, view.zone)} to "
                f"{minute(claim.until, view.zone)}. ",
                ""
                if view.period == "last-month"
                else link(
                    "Claim the last full month", view.here(period="last-month", **{"from": None, "to": None})
                ),
            ]
        ),
    )
    yield from inventory_warnings(view)
    if not contract.tiers:
        yield notice("The credit is unknown. Set the contract's `tiers` under `[[slo.contract]]`.")
    if claim.until > view.data_span[1]:
        yield notice("The data ends before the last month does, so its credit may still change.", "warn")
    yield from _credits(view, contract, claim)
    columns: list[Column | str] = [
        Column("host", target=view.host_link),
        Column("started_at", "Began"),
        Column("seconds", "Down that month"),
        "month", "cause", "reason",
    ]  # fmt: skip
    evidence = Column("evidence", show=lambda lines: joined(map(raw, lines), "<br>"))
    yield heading("Outages claimed", "An outage has a row for each month that it touches.")
    yield Table("claimed", as_rows(claim.outages), [*columns, evidence], "None is on record.")
    yield heading("Excluded, and why")
    why = Column("excluded_because", "Excluded because")
    yield Table("excluded", as_rows(claim.excluded), [*columns, why], "No outage was excluded.", 5)


def _whose(contract: Contract) -> str:
    names = [f"{kind} {name}" for kind in ("cluster", "pool") if (name := getattr(contract, kind))]
    return ", ".join(names) or "the whole fleet"


def _money(amount: float | None) -> str:
    return "unknown" if amount is None else f"{amount:,.2f}"


def _credits(view: View, contract: Contract, claim: Claim) -> Blocks:
    def ends(name: str, row: Row) -> str:
        return format_range(
            row[f"{name}_low"], row[f"{name}_high"], _money if name == "credit" else format_share
        )

    is_each, has_gaps = contract.per == "host", any(each.unknown_seconds for each in claim.credits)
    columns: list[Column | str] = [
        "month",
        *[Column("host", target=view.host_link)] * is_each,
        "availability",
        Column("down_seconds", "Host time claimed"),
        "unclaimed_seconds",
    ]
    if has_gaps:
        columns += [
            "unknown_seconds",
            Column("availability_low", "With unknown time", describe=partial(ends, "availability")),
        ]
    if contract.tiers:
        columns.append(Column("credit_share_low", "Credit", describe=partial(ends, "credit_share")))
    if contract.tiers and contract.monthly_fee is not None:
        columns.append(Column("credit_low", view.settings.slo.currency, describe=partial(ends, "credit")))
    credits = [each for each in claim.credits if not is_each or each.down_seconds or each.credit_share_high]
    yield Table("credits", as_rows(credits), columns, "No host was down.", 12)
    if has_gaps:
        yield note(
            "Unknown time is neither up nor claimed. A range runs between its being all down and all up."
        )
