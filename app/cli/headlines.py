"""What `report` prints in place of HTML."""

from dataclasses import asdict
from datetime import tzinfo
from typing import TYPE_CHECKING

from gpuledger.app.cli.options import OutputFormat
from gpuledger.app.cli.output import emit
from gpuledger.models.text.tabular import format_range, format_share, format_time, format_value

if TYPE_CHECKING:
    from gpuledger.queries.headlines import Headlines


def print_headlines(figures: "Headlines", output: OutputFormat, zone: tzinfo) -> None:
    from gpuledger.queries.breakdown import breakdown_notes, part_rows, priced

    hours, window, price = figures.gpu_hours, figures.window, figures.targets.gpu_hour_price
    parts = priced(part_rows(hours, figures.previous_gpu_hours), price)
    families, changes = priced(map(asdict, hours.families), price), priced(map(asdict, hours.changes), price)
    hosts, jobs = figures.objectives
    capacity = format_value("gpu_hours", hours.capacity_gpu_hours or "an unknown number of")
    emit(
        output,
        {"since": window.since, "until": window.until, "objectives": figures.objectives, **asdict(hours)}
        | {"parts": parts, "families": families, "changes": changes},
        headline=f"From {format_time(window.since, zone)} to {format_time(window.until, zone)} the fleet had "
        f"{capacity} GPU-hours.\n"
        f"Availability was {format_share(hosts.value)} ({hosts.status}), and job success "
        f"{format_range(jobs.value, jobs.best_case_value)} ({jobs.status}).",
        tables={
            "Where the GPU-hours went": [
                {"part": row["label"]} | {name: row[name] for name in list(row)[3:]} for row in parts
            ],
            "Cost by fault family": families,
            "What would win back most, at best": [
                {name: row[name] for name in list(row)[1:]} for row in changes
            ],
        },
        csv_rows=parts,
        notes=breakdown_notes(hours, figures.host_scope),
    )
