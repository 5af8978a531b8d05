"""Should a driver version that is on its first hosts go on to the rest?"""

from dataclasses import asdict, dataclass

import polars as pl

from gpuledger.models.errors import Refusal
from gpuledger.models.stats.rollout import BAD, Judgement, judge
from gpuledger.models.text.durations import DAY, format_duration
from gpuledger.models.text.tabular import counted
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.drivers import COMPARED_FAILURES
from gpuledger.queries.reliability.failure_rates import IS_EXPOSED
from gpuledger.queries.scope import HOST_TIME, Scope

_SIDE = "hash(cluster, model) as stratum, host, driver_version = $version as is_new"


@dataclass(frozen=True)
class Rollout(Judgement):
    driver_version: str
    hosts: int
    host_days: float
    # The verdict says nothing of others.
    models: list[str]

    @property
    def summary(self) -> str:
        seen = (
            f"\n{self.driver_version} has run for {self.host_days:,.0f} host-days. Of "
            f"{counted(self.failures + self.other_failures, 'failure')} in that time, {self.failures:,} fell "
            f"on it, where chance would put {self.expected_failures:,.1f}. A host counts once in 28 days."
        )
        if self.verdict == "stop":
            return f"Stop: it fails more than the others.{seen}"
        if self.verdict == "go on":
            return f"Go on: it does not fail {BAD} times as often as the others.{seen}"
        if self.verdict == "nothing to compare":
            return (
                f"Nothing to compare: no GPU model now runs both {self.driver_version} and another version."
            )
        if self.more_host_days is None or self.more_days is None:
            return f"Wait. No host on another version has failed, so how long is unknown.{seen}"
        return (
            f"Wait for about {max(self.more_host_days, 1):,.0f} more host-days, which is "
            f"{format_duration(max(round(self.more_days), 1) * DAY)} on its present hosts.{seen}"
        )


def rollout_verdict(ledger: Ledger, scope: Scope, version: str) -> Rollout:
    """The version against the others at the same time, on the same GPU model in the same cluster."""
    parameters = {**asdict(scope), "version": version}
    spans = ledger.frame(
        f"""
        select {_SIDE}, epoch(started_at) as start, epoch(ended_at) as "end", driver_version, model
        from {HOST_TIME} where {IS_EXPOSED} and driver_version is not null
        """,
        **parameters,
    )
    own = spans.filter("is_new")
    if own.is_empty():
        known = ", ".join(spans["driver_version"].unique().sort()) or "none"
        raise Refusal(
            f"No host is known to have been in service on driver {version!r}. Versions: {known}. "
            "They come from kernel logs or DCGM metrics, beside the hosts' states."
        )
    failures = ledger.frame(
        f"""
        select {_SIDE}, epoch(started_at) as "at", cause = 'driver' as is_driver
        from {COMPARED_FAILURES} where driver_version is not null
        """,
        **parameters,
    )
    return Rollout(
        **asdict(judge(spans, failures)),
        driver_version=version,
        hosts=own.n_unique(["stratum", "host"]),
        host_days=own.select((pl.col("end") - pl.col("start")).sum()).item() / DAY,
        models=own["model"].fill_null("unknown").unique().sort().to_list(),
    )
