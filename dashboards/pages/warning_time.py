"""How much warning do failures give, and what should be done about each open one?"""

from gpuledger.dashboards.blocks import Blocks
from gpuledger.dashboards.markup import heading, notice
from gpuledger.dashboards.parts import NO_SIGNALS, as_rows
from gpuledger.dashboards.table import Column, Table
from gpuledger.dashboards.view import View
from gpuledger.dashboards.words import counted, family_name, percent
from gpuledger.models.durations import format_duration
from gpuledger.queries.warning_time import warning_times


def section(view: View) -> Blocks:
    total, *families = view.ask(warning_times)
    if not total.failures and not total.alerts:
        yield heading("Warning time is unknown")
        yield notice(f"No failure or warning happened on a host that had logs or metrics. {NO_SIGNALS}")
        return
    lead = f", typically {format_duration(total.median_lead_seconds)} ahead" if total.warned else ""
    yield heading(
        f"{total.warned:,} of {counted(total.failures, 'failure')} gave a warning{lead}",
        "On hosts with logs or metrics. A warning is right when its host fails within 48 hours.",
    )
    columns: list[Column | str] = [
        Column("group", "Family", show=family_name),
        Column("failures", target=lambda row: view.link("incidents", view="rates", family=row["group"])),
        Column("recall", "Warned of", show=percent),
        Column("median_lead_seconds", "Median warning time"),
        Column("alerts", "Warnings", lambda _: view.link("incidents", view="signals")),
        Column("precision", "Warnings that were right", show=percent),
        Column("is_too_few", "Failures seen", show=lambda is_few: "too few to tell" if is_few else "enough"),
    ]
    yield Table("warnings", as_rows(families), columns, shown=15)
