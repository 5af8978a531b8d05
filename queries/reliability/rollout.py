"""Should a driver version that is on its first hosts go on to the rest?"""

from dataclasses import asdict, dataclass, replace

from gpuledger.models.errors import Refusal
from gpuledger.models.stats.rollout import BAD, Judgement, judge
from gpuledger.models.text.durations import DAY, format_duration
from gpuledger.models.text.tabular import counted, format_share
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.failure_rates import FAILURES, IS_EXPOSED
from gpuledger.queries.reliability.slo import LEAST_COVERAGE
from gpuledger.queries.scope import HOST_TIME, Scope

_SPANS = f"""(
    select hash(cluster, model) as stratum, host, driver_version = $version as is_new,
        epoch(started_at) as start, epoch(ended_at) as "end", cluster, driver_version, model
    from {HOST_TIME} where {IS_EXPOSED} and driver_version is not null
)"""
_WATCHED = f"""
with own as (from {_SPANS} where is_new),
-- Logs and metrics overlap, so each span opens where the earlier ones end.
watching as (
    select cluster, host, epoch(ended_at) as closes, epoch(greatest(started_at, max(ended_at) over (
        partition by cluster, host order by started_at, subject
        rows between unbounded preceding and 1 preceding
    ))) as opens
    from coverage semi join own using (cluster, host) where subject in ('kernel', 'metrics')
)
select own.* replace (greatest(start, opens) as start, least("end", closes) as "end")
from own join watching using (cluster, host)
where greatest(own.start, opens) < least(own."end", closes)
"""


@dataclass(frozen=True)
class Rollout(Judgement):
    driver_version: str
    hosts: int
    host_days: float
    # The share of those with kernel logs or metrics. The rest is no evidence for `go on`.
    coverage: float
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
                f"Nothing to compare: no host on {self.driver_version} now has a peer on another version, "
                "with the same GPU model and as many recent failures."
            )
        if self.coverage < LEAST_COVERAGE:
            seen += (
                f" Only {format_share(self.coverage)} of that time has kernel logs or metrics, and the rest "
                "cannot show that it is sound."
            )
        if self.more_host_days is None or self.more_days is None:
            return f"Wait. How long is unknown until its hosts are watched and a peer has failed.{seen}"
        return (
            f"Wait for about {max(self.more_host_days, 1):,.0f} more host-days, which is "
            f"{format_duration(max(round(self.more_days), 1) * DAY)} on its present hosts.{seen}"
        )


def rollout_verdict(ledger: Ledger, scope: Scope, version: str) -> Rollout:
    """The version against the others at the same time, on the same GPU model in the same cluster."""
    spans = scope.frame(ledger, f"from {_SPANS}", version=version)
    own = spans.filter("is_new")
    if own.is_empty():
        known = ", ".join(spans["driver_version"].unique().sort()) or "none"
        raise Refusal(
            f"No host is known to have been in service on driver {version!r}. Versions: {known}. "
            "They come from kernel logs or DCGM metrics, beside the hosts' states."
        )
    failures = replace(scope, since=None).frame(
        ledger,
        f"""
        select hash(cluster, model) as stratum, host, failure_id, epoch(burst_started_at) as "at",
            if(is_covered and (started_at < $judged_from::timestamptz) is not true,
                driver_version = $version, null) as is_new,
            cause = 'driver' as is_driver
        from {FAILURES}
        """,
        version=version,
        judged_from=scope.since,
    )
    watched = scope.frame(ledger, _WATCHED, version=version)
    seconds, watched_seconds = (float((each["end"] - each["start"]).sum()) for each in (own, watched))
    return Rollout(
        **asdict(judge(spans, watched, failures)),
        driver_version=version,
        hosts=own.n_unique(["stratum", "host"]),
        host_days=seconds / DAY,
        coverage=watched_seconds / seconds,
        models=own["model"].fill_null("unknown").unique().sort().to_list(),
    )
