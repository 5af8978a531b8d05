"""What an exclusion policy would have avoided over the period, and at what cost."""

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.coverage import FAILURES
from gpuledger.dashboards.kit.markup import Card, cards, heading, link, note, notice
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount, percent
from gpuledger.models.settings.exclusion import ExclusionSettings
from gpuledger.models.text.tabular import Row
from gpuledger.queries.exclusions.backtest import policy_backtest, policy_replay


def section(view: View, settings: ExclusionSettings, workload_class: str | None) -> Blocks:
    if not view.get("replay"):
        yield note(link("See what this policy would have avoided →", view.here(replay=1), keeps_scroll=True))
        return
    result, failures, jobs, stays = view.ask(policy_replay, settings, workload_class)
    if not result.failures:
        yield notice(f"There is nothing to replay. {FAILURES.none(view, 'failure')}")
        return
    yield heading("What this policy would have avoided", "Replayed over the period, counting host by host.")
    large, spared = result.large_job_interruptions, result.large_job_interruptions_avoided
    yield cards(
        Card(
            "Failures on listed hosts",
            f"{result.failures_avoided:,} of {result.failures:,}",
            f"{amount(result.times_random)} times what chance would catch."
            + " Too few to tell." * result.is_too_few,
            view.here() + "#failures_avoided",
        ),
        Card(
            "Large jobs spared",
            "unknown" if large is None or spared is None else f"{spared:,} of {large:,}",
            f"Interrupted jobs of {result.large_job_gpus:,} GPUs or more.",
            None if large is None else view.here() + "#jobs_spared",
        ),
        Card(
            "Capacity given up",
            percent(result.capacity_share),
            f"{amount(result.excluded_host_days)} host-days.",
            view.here() + "#stays",
        ),
    )
    if settings != view.settings.exclusion:
        yours = view.ask(policy_backtest, view.settings.exclusion, workload_class)
        yield note(
            f"Under your own policy: {yours.failures_avoided:,} of {yours.failures:,} failures on listed "
            f"hosts, for {percent(yours.capacity_share)} of capacity."
        )
    host = Column("host", target=view.host_link)
    yield heading("Failures on listed hosts")
    columns: list[Column | str] = [Column("at", "Began", view.failure_link), host, "reason"]
    yield Table("failures_avoided", sorted(failures, key=lambda row: row["at"])[::-1], columns)
    if large is not None:
        yield heading("Large jobs spared")
        columns = [Column("job_id", "Job", view.job_link), Column("at", "Started"), "gpus", host]
        yield Table("jobs_spared", sorted(jobs, key=lambda row: -row["gpus"]), columns)
    yield heading("Stays on the list", "Up to the period's end. Only time in service counts as given up.")
    rows: list[Row] = [
        {"cluster": cluster, "host": name, "listed_at": start, "listed_until": end}
        for (cluster, name), spans in stays.items()
        for start, end in spans
    ]
    yield Table(
        "stays", sorted(rows, key=lambda row: row["listed_at"])[::-1], [host, "listed_at", "listed_until"]
    )
