"""What `downtime --claim` prints."""

from dataclasses import asdict, replace
from datetime import tzinfo
from typing import TYPE_CHECKING

from gpuledger.app.cli.context import narrowed
from gpuledger.app.cli.options import OutputFormat
from gpuledger.app.cli.output import emit, inventory_notes, pick, range_cell
from gpuledger.models.fleet.hostlist import compress
from gpuledger.models.text.tabular import Row, counted, format_range, format_time

if TYPE_CHECKING:
    from gpuledger.models.settings.slo import Objectives
    from gpuledger.queries.ledger import Ledger
    from gpuledger.queries.reliability.claim import ClaimOutage, Credit
    from gpuledger.queries.scope import Scope


def report_claim(
    ledger: "Ledger",
    scope: "Scope",
    gpu_hosts: bool | None,
    objectives: "Objectives",
    zone: tzinfo,
    output: OutputFormat,
) -> None:
    from gpuledger.queries.availability import clusters_without_inventory
    from gpuledger.queries.reliability.claim import ClaimOutage, contract_for, sla_claim
    from gpuledger.queries.scope import check_scope

    contract, currency = contract_for(scope, objectives.contract), objectives.currency
    scope = replace(scope, cluster=contract.cluster, pool=contract.pool)
    check_scope(ledger, scope)
    claim = sla_claim(ledger, narrowed(ledger, scope, gpu_hosts), contract, zone)
    notes = inventory_notes(clusters_without_inventory(ledger, scope))
    is_each = contract.per == "host"
    whose = "".join(f" for {kind} {name}" for kind in ("cluster", "pool") if (name := getattr(scope, kind)))
    headline = (
        f"Claim{whose} from {format_time(claim.since, zone)} to {format_time(claim.until, zone)}: "
        f"{counted(claim.outage_count, 'outage')}."
    )
    if not contract.tiers:
        notes.append("The credit is unknown. Set the contract's `tiers` under [[slo.contract]].")
    elif contract.monthly_fee is not None:
        headline += f" The credit is {format_range(*claim.credit_range, _money)} {currency}."
    if any(each.unknown_seconds for each in claim.credits):
        notes.append(
            "Unknown time is neither up nor claimed. Availability is of the measured time; each range runs "
            "between the unknown time being all down and all up. `gpuledger doctor` says what is missing."
        )
    credits = [each for each in claim.credits if not is_each or each.down_seconds or each.credit_share_high]
    emit(
        output,
        {**asdict(claim), "currency": currency, "contract": contract.model_dump()},
        headline=headline,
        tables={
            "": [_credit_row(each, is_each) for each in credits],
            "Outages claimed": [
                {
                    **pick([each], "month", "cluster", "host")[0],
                    "started_at": format_time(each.started_at, zone),
                    "ended_at": format_time(each.ended_at, zone) if each.ended_at else "still down",
                    **pick([each], "seconds", "cause", "reason", "evidence")[0],
                }
                for each in claim.outages
            ],
            "Excluded": _excluded_rows(claim.excluded),
        },
        csv_rows=[asdict(each) for each in (*claim.outages, *claim.excluded)],
        csv_columns=ClaimOutage,
        notes=notes,
    )


def _money(amount: float | None) -> str:
    return "-" if amount is None else f"{amount:,.2f}"


def _credit_row(credit: "Credit", is_each: bool) -> Row:
    names = ("month", *(("cluster", "host") if is_each else ()), "availability")
    times = ("measured_seconds", "down_seconds", "unclaimed_seconds", "unknown_seconds")
    return {
        **pick([credit], *names, *times)[0],
        "with_unknown_time": format_range(credit.availability_low, credit.availability_high),
        "credit_share": range_cell("share", credit.credit_share_low, credit.credit_share_high),
        "credit": format_range(credit.credit_low, credit.credit_high, _money),
    }


def _excluded_rows(outages: list["ClaimOutage"]) -> list[Row]:
    """One row for each reason, since maintenance takes out every host. JSON and CSV have each outage."""
    alike: dict[tuple[str, str | None, str | None], list[ClaimOutage]] = {}
    for each in outages:
        alike.setdefault((each.month, each.excluded_because, each.reason), []).append(each)
    return [
        {
            "month": month,
            "why": why,
            "outages": len(own),
            "host_seconds": sum(each.seconds for each in own),
            "reason": reason,
            "hosts": compress({each.host for each in own}),
        }
        for (month, why, reason), own in alike.items()
    ]
