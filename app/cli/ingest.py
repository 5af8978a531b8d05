"""`ingest` and `rebuild`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpuledger.app.cli.context import Workspace, notify, progress, workspace_of
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.models.text.encodings import encoding_named
from gpuledger.models.text.times import zone_named

if TYPE_CHECKING:
    from gpuledger.app.pipeline.auto import Outcome
    from gpuledger.app.spark import Spark
    from gpuledger.ingest.landing import Landing
    from gpuledger.queries.build.derive import Stage

commands = typer.Typer()
Engine = Annotated[Literal["local", "spark"], typer.Option(help="Where to parse and derive.")]
Master = Annotated[str | None, typer.Option(metavar="URL", help="Spark's master, such as spark://HOST:7077.")]
KINDS = (
    "kernel, sacct, slurm-events, slurmctld, outages, hosts, metrics, prometheus, loki, k8s, job-logs, "
    "checks, gpu-tools, topology or auto."
)


@commands.command()
def ingest(
    context: typer.Context,
    kind: Annotated[str, typer.Argument(help=KINDS)],
    sources: Annotated[list[str], typer.Argument(help="Files, folders, - for stdin, or a server's URL.")],
    cluster: Annotated[str | None, typer.Option(help="The cluster that this input is about.")] = None,
    tz: Annotated[str | None, typer.Option(help="The zone of times that carry none.")] = None,
    host: Annotated[str | None, typer.Option(help="The host, for input that names none.")] = None,
    year: Annotated[
        int | None, typer.Option(min=1970, max=2200, help="The year of a log's last line.")
    ] = None,
    boot_time: Annotated[
        str | None, typer.Option(metavar="TIME", help="When the host booted, to date uptime stamps.")
    ] = None,
    job: Annotated[str | None, typer.Option(help="The job that a job log belongs to.")] = None,
    since: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="Start of the span to fetch, or that was saved."),
    ] = None,
    until: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="End of that span, or of an undated check.")
    ] = None,
    date_order: Annotated[Literal["dmy", "mdy"] | None, typer.Option(help="How to read 01/02/2026.")] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The files' encoding, such as cp1252 or gbk.")
    ] = None,
    column_map: Annotated[
        list[str] | None, typer.Option("--map", metavar="OURS=THEIRS", help="Name a column; repeatable.")
    ] = None,
    selector: Annotated[
        str | None, typer.Option(metavar="LOGQL", help="The streams of a Loki that hold kernel lines.")
    ] = None,
    engine: Engine = "local",
    master: Master = None,
) -> None:
    """Load files, Prometheus or Loki. Loading a file again with other options replaces its load.

    Example: gpuledger ingest kernel /var/log/kern.log* --tz UTC
    """
    from gpuledger.app.pipeline.auto import Outcome, land_folder
    from gpuledger.app.pipeline.servers import land_loki, land_prometheus
    from gpuledger.app.pipeline.update import land_files, loading
    from gpuledger.ingest.batch import AUTO
    from gpuledger.ingest.options import ReadOptions
    from gpuledger.models.ledger.failed_loads import noting_failure
    from gpuledger.queries.build.refresh import refresh

    workspace = workspace_of(context)
    if selector is not None and kind != "loki":
        raise Refusal("--selector is only for `ingest loki`. Leave it out.")
    if kind in ("prometheus", "loki") and getattr(workspace.settings, kind):
        workspace.require_settings_file()
    with progress() as show:
        options = ReadOptions(
            cluster=cluster,
            timezone=zone_named(tz).key if tz else workspace.settings.timezone,
            host=host,
            year=year,
            boot_time=workspace.time(boot_time, "--boot-time", tz),
            job=job,
            since=workspace.time(since, "--from", tz),
            until=workspace.time(until, "--to", tz),
            date_order=date_order,
            encoding=None if encoding is None else encoding_named(encoding),
            columns=_column_names(column_map or []),
            signatures=workspace.settings.signature,
            progress=show,
        )
        with (
            noting_failure(LedgerFolder(workspace.folder), kind, sources, cluster),
            _engine(workspace, engine, master) as (spark, derive),
            loading(workspace.folder, workspace.settings, notify, derive_with=derive or refresh) as batch,
        ):
            if kind == "prometheus":
                outcome = Outcome(land_prometheus(batch, sources, workspace.settings, options))
            elif kind == "loki":
                outcome = Outcome(land_loki(batch, sources, workspace.settings, options, selector))
            elif spark:
                from gpuledger.app.spark import land_in_tasks

                outcome = land_in_tasks(
                    replace(spark, scratch=batch.spool.folder or spark.scratch), batch, kind, sources, options
                )
            elif kind == AUTO:
                outcome = land_folder(batch, sources, options)
            else:
                outcome = Outcome(land_files(batch, kind, sources, options))
            show("Deriving")
    report_outcome(outcome)
    if outcome.failures:
        raise typer.Exit(1)


@commands.command()
def rebuild(context: typer.Context, engine: Engine = "local", master: Master = None) -> None:
    """Derive everything again from the landed facts, as after a change of rules or aliases.

    Example: gpuledger rebuild
    """
    from gpuledger.app.pipeline.update import updating
    from gpuledger.queries.build.derive import derive

    workspace = workspace_of(context)
    workspace.require_ledger()
    # Without it the writer compares the files whole, and so mends a damaged snapshot.
    with suppress(OSError):
        LedgerFolder(workspace.folder).manifest.unlink()
    with (
        _engine(workspace, engine, master) as (_, in_tasks),
        updating(workspace.folder, workspace.settings, notify, derive_with=in_tasks or derive),
    ):
        pass
    notify(f"Rebuilt {workspace.folder}.")


@contextmanager
def _engine(
    workspace: Workspace, engine: str, master: str | None
) -> "Iterator[tuple[Spark, Stage] | tuple[None, None]]":
    """Spark and its way to derive, if it is asked for."""
    if (engine == "spark") != (master is not None):
        raise Refusal("--engine spark and --master go together. Give both, or neither.")
    if master is None:
        yield None, None
        return
    from gpuledger.app.spark import connected, derive_in_tasks

    with connected(master, workspace.folder) as spark:
        yield spark, partial(derive_in_tasks, spark)


def report_outcome(outcome: "Outcome") -> None:
    report_landings(outcome.landings)
    for source, why in outcome.skipped.items():
        notify(f"Skipped {source}: {why}.")
    for source, error in outcome.failures.items():
        notify(f"Failed {source}: {error}")


def report_landings(landings: "list[Landing]") -> None:
    said: set[str] = set()
    for landing in landings:
        notify(
            f"{landing.source} ({landing.kind}): {landing.records_read:,} read, "
            f"{landing.rows_kept:,} kept, {landing.records_rejected:,} rejected"
        )
        if landing.rejects:
            first = landing.rejects[0]
            notify(f"  Line {first['line']}: {first['reason']} (see the `rejects` view)")
        for notice in landing.notices:
            if notice not in said:
                notify(f"  {notice}")
        said.update(landing.notices)


def _column_names(pairs: list[str]) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise Refusal(f"--map {wrong[0]}: write it as OURS=THEIRS, such as --map host='Server name'.")
    return {
        ours.strip().lower(): theirs.strip() for ours, _, theirs in (pair.partition("=") for pair in pairs)
    }
