"""A ledger with alerts of most kinds, and the files in deploy/ that watch it."""

import json
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from gpuledger.app.monitoring.own_metrics import metrics_text
from gpuledger.models.settings import Settings
from tests.support import at
from tests.support.troubles import boot, change, event, fleet, job, numbered, outage, watched

NOW = at(40)
DEPLOY = Path(__file__).parents[2] / "deploy"
RULES_FILE = DEPLOY / "prometheus-rules.yaml"
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
APP = "https://example.org/gpu"
SETTINGS = Settings(web={"url": APP.replace("//", "//me:hunter2@") + "/"}, exclusion={"cap": 0})
ODD = 'a&b "c"#d'


def monitored(site):
    """`lab` has troubles, `small` loses jobs, `old` is stale, and little was seen of `ODD`."""
    lab = (
        *fleet(numbered(10), pool="train"),
        *fleet(numbered(9, "inf"), pool=ODD),
        *fleet(["spare"]),
        *fleet(["cpu01"], pool="train", gpus=0),
        *watched(at(), NOW, "state", "jobs", "drains"),
        job("1", ["gpu01"], at(38)),
        change("gpu01", at(38, 18), "drain", "ticket"),
        job("2", ["gpu02"], at(30), at(30, 2)),
        change("gpu02", at(30, 1), "drain", "ticket"),
        change("gpu02", at(30, 2), "up"),
        *(boot("gpu05", at(39, 20, minute)) for minute in (0, 20, 40)),
        event("inf01", at(30)),
        outage("gpu07", at(39, 10), at(39, 12), "PSU fault"),
        outage("inf02", at(20), at(20, 1), "ticket"),
        *(job(f"c{number}", ["gpu03"], at(20, number), at(20, number + 1)) for number in range(250)),
        *(
            job(f"u{number}", ["gpu04"], at(32, number), at(32, number + 1), "UNEXPLAINED")
            for number in range(9)
        ),
        job("3", ["inf03"], at(39, 23), NOW, "OUT_OF_MEMORY"),
    )
    clusters = {
        "lab": lab,
        "small": (
            *fleet(["gpu01"]),
            *watched(at(), NOW, "state", "jobs", "drains"),
            *(job(str(day), ["gpu01"], at(day), at(day, 2), "PREEMPTED") for day in (20, 21)),
            change("gpu01", at(21, 1), "drain", "ticket"),
            change("gpu01", at(21, 2), "up"),
        ),
        "old": (*fleet(["gpu01"]), *watched(at(), at(30), "state", "jobs")),
        ODD: (*fleet(["gpu01"], in_service_from=at()), *watched(at(39), NOW, "state")),
    }
    return site.land(
        *((table, row | {"cluster": name}) for name, facts in clusters.items() for table, row in facts)
    )


def samples_of(ledger, settings=SETTINGS):
    families = text_string_to_metric_families(metrics_text(ledger, settings, NOW))
    return [sample for family in families for sample in family.samples]


def series(sample, **more):
    labels = ",".join(f"{name}={json.dumps(value)}" for name, value in (sample.labels | more).items())
    return f"{sample.name}{{{labels}}}"
