"""Scores the naming of GPUs that compute wrongly or slowly, on simulated fleets."""

from dataclasses import dataclass, field
from datetime import datetime
from statistics import median

from gpuledger.app.cli.output import render
from gpuledger.app.demo import Scenario
from gpuledger.queries.exclusions.stragglers import stragglers
from gpuledger.queries.scope import Scope
from tests.support import T0

FLEET = Scenario(hosts=128, days=15, until=T0, watched_hosts=128, defective_share=0.06)


@dataclass
class Score:
    # The truth's defects, each with `hours` until it was named, or None.
    defects: list[dict] = field(default_factory=list)
    false_names: list[str] = field(default_factory=list)
    gpu_weeks: float = 0

    def add(self, site):
        with site.open() as ledger:
            names = [(each.named_at, each.gpu, "slow", each.evidence) for each in stragglers(ledger, Scope())]
        # Timeouts in a row count here too, and no simulated GPU deserves them.
        names += site.tuples(
            "select occurred_at, gpu_uuid, 'wrong', message from events "
            "where kind = 'check' and severity = 'failed'"
        )
        truth = site.truth
        defects = {each["gpu_uuid"]: each | {"hours": None} for each in truth["defects"]}
        false = {}
        for named_at, gpu, sign, evidence in sorted(names):
            own = defects.get(gpu)
            hours = own and (named_at - datetime.fromisoformat(own["since"])).total_seconds() / 3600
            if own and hours >= 0 and (sign == "wrong") == (own["kind"] == "wrong results"):
                own["hours"] = hours if own["hours"] is None else own["hours"]
            elif not (sign == "slow" and gpu in truth["overheated_gpus"]):
                false.setdefault(gpu, evidence)
        self.defects += defects.values()
        self.false_names += false.values()
        self.gpu_weeks += truth["watched_gpu_weeks"]
        return self

    @property
    def named_share(self):
        return sum(each["hours"] is not None for each in self.defects) / len(self.defects)

    def report(self):
        groups = {}
        for each in sorted(self.defects, key=lambda each: (each["kind"], each["severity"])):
            band = "under 20%" if each["severity"] < 0.2 else "20% or more"
            groups.setdefault((each["kind"], band), []).append(each["hours"])
        rows = [
            {"defect": kind, "severity": band, "gpus": len(hours), "named": len(named)}
            | {"median hours": round(median(named)) if named else None}
            for (kind, band), hours in groups.items()
            for named in [[each for each in hours if each is not None]]
        ]
        named = sum(row["named"] for row in rows)
        return "\n".join(
            [
                f"Named: {named} of {len(self.defects)} ({self.named_share:.1%})",
                f"False names: {len(self.false_names)} in {self.gpu_weeks:,.0f} GPU-weeks",
                *self.false_names,
                *("", render(rows), ""),
            ]
        )
