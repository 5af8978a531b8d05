"""NVLink domains: how often each was whole, and what the exclusion list costs them."""

from collections.abc import Sequence

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.markup import heading, notice
from gpuledger.dashboards.kit.parts import as_rows, no_states
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import some_hosts
from gpuledger.models.exclusion.listing import DomainCost
from gpuledger.models.text.tabular import counted, format_share
from gpuledger.queries.domains import domain_availability


def availability(view: View) -> Blocks:
    if not (found := view.ask(domain_availability)):
        yield heading("No NVLink domain is known")
        yield notice(
            "They come from Slurm's block topology, the nodes' clique label, "
            "or a `domain` column in `gpuledger ingest hosts FILE`."
        )
        return
    total, *domains = found
    if total.whole_availability is None:
        yield heading("How often domains were whole is unknown", no_states(view))
        return
    yield heading(
        f"Domains were whole {format_share(total.whole_availability)} of the time, "
        f"and their hosts available {format_share(total.host_availability)}",
        f"Of {counted(total.domains, 'NVLink domain')}, worst first. One is whole while none of its hosts is "
        "down, and usable while none is faulty or draining either.",
    )
    columns: list[Column | str] = [
        "domain",
        "hosts",
        Column("whole_availability", "Whole"),
        Column("whole_usable_availability", "Whole and usable"),
        "host_availability",
        "coverage",
    ]
    yield Table("domains", as_rows(domains), columns, shown=15)


def costs(domains: Sequence[DomainCost]) -> Blocks:
    broken = sum(not each.already_out for each in domains)
    yield heading(
        f"The list alone breaks {counted(broken, 'NVLink domain')}",
        "A job that needs a whole domain waits for its last host.",
    )
    columns: list[Column | str] = [
        "domain",
        Column("excluded", "Listed", show=some_hosts),
        Column("already_out", "Out anyway", show=lambda names: some_hosts(names) or "none"),
        Column("hosts_left", describe=lambda row: f"{row['hosts_left']:,} of {row['hosts']:,}"),
        Column("gpus_left", blank="unknown"),
    ]
    yield Table("domains", as_rows(domains), columns, shown=5)
