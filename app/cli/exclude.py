"""`exclude` and `audit`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpuledger.app.cli.context import Workspace, notify, workspace_of
from gpuledger.app.cli.options import (
    AsOf,
    Cluster,
    Format,
    Limit,
    MaxAge,
    Pool,
    WorkloadClass,
    Zone,
)
from gpuledger.app.cli.output import emit, pick
from gpuledger.app.cli.policy import first_names, list_notes, policy_settings, this_second
from gpuledger.models.errors import Refusal
from gpuledger.models.text.tabular import counted, format_share, format_time

if TYPE_CHECKING:
    from gpuledger.models.exclusion.listing import ExclusionList
    from gpuledger.models.settings.exclusion import ExclusionSettings
    from gpuledger.queries.exclusions.audit import Diff

commands = typer.Typer()

ListFormat = Literal[
    "table", "slurm", "slurm-drain", "slurm-resume", "slurm-reservation",
    "k8s-labels", "k8s-taints", "k8s-device-taints", "k8s-affinity", "json", "csv", "names",
]  # fmt: skip


@commands.command()
def exclude(
    context: typer.Context,
    output_format: Annotated[ListFormat, typer.Option("--format", help="How to write the list.")] = "table",
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Replace this file, and add to the audit trail.")
    ] = None,
    cluster: Cluster = None,
    pool: Pool = None,
    workload_class: WorkloadClass = None,
    as_of: AsOf = None,
    tz: Zone = None,
    max_age: MaxAge = None,
) -> None:
    """The hosts to keep work off, each with a reason and an expiry. It exits 1 on stale data.

    Example: sbatch --exclude="$(gpuledger exclude --format slurm)" train.sh
    """
    from gpuledger.models.exports import FORMATS, export, unwritable
    from gpuledger.queries.exclusions import exclusion_list, narrowed_to
    from gpuledger.queries.exclusions.audit import diff, last_export

    workspace = workspace_of(context)
    if output and output_format == "table":
        raise Refusal("--output needs a --format, such as slurm or json.")
    settings = policy_settings(workspace, max_age)
    scheduler = FORMATS[output_format].scheduler if output_format in FORMATS else None
    with workspace.reading(cluster, pool, zone_name=tz, as_of=as_of) as (ledger, scope):
        scope = narrowed_to(ledger, replace(scope, until=scope.until or this_second()), scheduler)
        listing = exclusion_list(ledger, scope, settings, workload_class)
    if output:
        _require_fresh(listing)
    if output_format == "table":
        _print_table(listing, diff(None if as_of else last_export(workspace.folder, listing), listing.hosts))
        _require_fresh(listing)
        return
    text = export(listing, output_format)
    notes = list_notes(listing)
    if odd := unwritable(listing, output_format):
        notes.append(f"Not written, since a scheduler would refuse the name: {first_names(odd)}.")
    if output:
        changes = _write(
            workspace, settings.exclusion, listing, output, text, is_about_the_past=as_of is not None
        )
        notes = [f"Wrote {output}. {_headline(listing)}", *_diff_notes(changes), *notes]
        if output_format == "slurm" and not text:
            notes.append(
                f'sbatch refuses an empty file. Use --exclude="$(cat {output})", which always works.'
            )
    else:
        sys.stdout.write(text)
    for note in notes:
        notify(note)
    _require_fresh(listing)


@commands.command()
def audit(context: typer.Context, limit: Limit = 50, output: Format = "table") -> None:
    """Who changed the ledger or its settings, or exported, downloaded or applied a list. Newest first.

    Example: gpuledger audit --limit 20
    """
    from gpuledger.queries.audit import audit_entries

    with workspace_of(context).open() as ledger:
        changes = audit_entries(ledger)[:limit]
    headline = (
        None
        if changes
        else "Nothing has been corrected, exported with `exclude --output`, downloaded or applied."
    )
    names = ("at", "user", "destination", "cluster", "host", "change", "reason")
    emit(output, changes, headline=headline, tables={"": pick(changes, *names)}, csv_columns=names)


def _require_fresh(listing: "ExclusionList") -> None:
    try:
        listing.require_fresh()
    except Refusal as refusal:
        raise Refusal(f"{refusal} For a list of the past, give an --as-of within the data.") from None


def _write(
    workspace: Workspace,
    settings: "ExclusionSettings",
    listing: "ExclusionList",
    path: Path,
    text: str,
    is_about_the_past: bool,
) -> "Diff":
    from gpuledger.app.actions.audit import auditing
    from gpuledger.models.ledger.storage import write_file

    with auditing(workspace.folder, settings) as trail:
        write_file(path, text)
        return trail.record(listing, str(path.absolute()), is_about_the_past=is_about_the_past)


def _print_table(listing: "ExclusionList", changes: "Diff") -> None:
    place = ("cluster", "host") if len(listing.clusters) > 1 else ("host",)
    emit(
        "table",
        listing,
        headline=_headline(listing),
        tables={
            "": pick(listing.hosts, *place, "expires_at", "reason"),
            "Left out": pick(listing.left_out, *place, "why_not", "reason"),
        },
        notes=[*(_diff_notes(changes) if changes.since else ()), *listing.notes],
    )


def _headline(listing: "ExclusionList") -> str:
    cost = listing.capacity
    gpus = f", with {counted(cost.gpus, 'GPU')}" if cost.gpus else ""
    return (
        f"Exclude {cost.hosts:,} of {counted(cost.fleet_hosts, 'host')} "
        f"({format_share(cost.host_share)}){gpus}, as of {format_time(listing.as_of)}."
    )


def _diff_notes(changes: "Diff") -> list[str]:
    parts = [
        f"{verb} {first_names([entry.host for entry in entries])}"
        for verb, entries in (("added", changes.added), ("removed", changes.removed))
        if entries
    ]
    return [f"Since the last export: {'; '.join(parts) or 'no change'}."] if changes.since else []
