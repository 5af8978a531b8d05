"""`apply`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gpuledger.app.cli.context import Workspace, notify, workspace_of
from gpuledger.app.cli.options import Cluster, Format, MaxAge, WorkloadClass
from gpuledger.app.cli.output import emit, pick
from gpuledger.app.cli.policy import list_notes, policy_settings, this_second
from gpuledger.models.errors import Refusal

if TYPE_CHECKING:
    from gpuledger.app.actions.apply import Scheduler, Step
    from gpuledger.queries.ledger import Ledger

commands = typer.Typer()


@commands.command()
def apply(
    context: typer.Context,
    confirm: Annotated[
        bool, typer.Option("--confirm", "--yes", help="Make the changes. Without it, only show them.")
    ] = False,
    cluster: Cluster = None,
    workload_class: WorkloadClass = None,
    max_changes: Annotated[
        int | None, typer.Option(min=0, help="Refuse to change more nodes of one cluster than this.")
    ] = None,
    ignore_breaker: Annotated[
        bool, typer.Option("--ignore-breaker", help="Act although implausibly many hosts are unfit.")
    ] = False,
    max_age: MaxAge = None,
    output: Format = "table",
) -> None:
    """Make the schedulers in gpuledger.toml match the exclusion list. A dry run unless confirmed.

    It also runs the hooks under [checkpoint] and [repair].

    Example: gpuledger apply --confirm
    """
    from gpuledger.app.actions.apply.rounds import Run
    from gpuledger.app.pipeline.auto import Outcome
    from gpuledger.app.settings.choosing import require_own_file

    workspace = workspace_of(context)
    workspace.require_settings_file()
    if not (workspace.settings.slurm or workspace.settings.kubernetes):
        raise Refusal(
            "No scheduler is configured. Add [[slurm]] or [[kubernetes]] to gpuledger.toml, or print the "
            "commands with `gpuledger exclude --format slurm-drain` or `--format k8s-taints`."
        )
    settings = policy_settings(workspace, max_age)
    if max_changes is not None:
        settings = settings.with_exclusion(max_changes=max_changes)
    if settings.checkpoint.is_on or settings.repair.is_on:
        require_own_file(workspace.folder, settings.origin)
    outcome, clusters = Outcome(), set[str]()
    with workspace.reading(cluster) as (ledger, _):
        run = Run(ledger, settings, confirm, ignore_breaker, notify)
        for name, connect in _schedulers(workspace, ledger, cluster):
            with outcome.surviving(name):
                scheduler = connect()
                if cluster in (None, scheduler.cluster):
                    clusters.add(scheduler.cluster)
                    assessment = run.assess(scheduler.cluster, workload_class, this_second())
                    for note in list_notes(assessment.listing):
                        notify(note)
                    run.drain_and_release(scheduler, assessment)
        run.repair()
    steps, hooks = run.steps, run.hooks
    if not clusters and not outcome.failures:
        raise Refusal(f"No [[slurm]] or [[kubernetes]] entry is for cluster {cluster}. Check gpuledger.toml.")
    names = ("cluster", "host", "action", "outcome", "reason")
    emit(
        output,
        {"is_dry_run": not confirm, "hosts": steps, "hooks": hooks, "errors": outcome.failures},
        headline=_headline(steps, confirm) if steps or not outcome.failures else None,
        tables={"": pick(steps, *names), "Hooks": pick(hooks, *names)},
        csv_rows=pick(steps + hooks, *names),
        csv_columns=names,
        notes=[f"gpuledger: {name}: {error}" for name, error in outcome.failures.items()],
    )
    if outcome.failures or any(step.outcome == "failed" for step in steps + hooks):
        raise typer.Exit(1)


def _schedulers(
    workspace: Workspace, ledger: "Ledger", cluster: str | None
) -> Iterator[tuple[str, Callable[[], "Scheduler"]]]:
    """Each is reached only when its turn comes, so that one that is down does not stop the others."""
    for slurm in workspace.settings.slurm:
        from gpuledger.app.actions.apply.slurm import Slurm
        from gpuledger.queries.advice.hook_runs import hook_runs

        if not (cluster and slurm.cluster) or slurm.cluster == cluster:
            yield slurm.name, partial(Slurm, slurm, hook_runs(ledger.folder.root))
    for kubernetes in workspace.settings.kubernetes:
        from gpuledger.app.actions.apply.kubernetes import Kubernetes

        if not (cluster and kubernetes.cluster) or kubernetes.cluster == cluster:
            yield kubernetes.name, partial(Kubernetes, kubernetes, ledger)


def _headline(steps: "list[Step]", confirm: bool) -> str:
    outcomes = [step.outcome for step in steps]
    counts = ", ".join(f"{outcomes.count(name):,} {name}" for name in sorted(set(outcomes)))
    summary = f"Hosts: {counts}." if steps else "No host is listed, and none needs releasing."
    return summary if confirm else f"{summary} This was a dry run; --confirm makes the changes."
