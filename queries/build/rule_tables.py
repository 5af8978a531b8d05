"""The rules as tables that SQL can join. Each distinct code or reason is judged once."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

import polars as pl

from gpuledger.models.rules import rule_rows
from gpuledger.models.rules.catalog import Catalog
from gpuledger.models.rules.dcgm_health import health_rules
from gpuledger.models.rules.metric_names import known_metrics
from gpuledger.queries.build import node_rule_tables

_TEXTS = ("cause", "family")


@dataclass(frozen=True)
class RuleTable:
    """`subjects` selects what is to be judged; `judge` adds the verdict's columns to those rows."""

    subjects: str
    judge: Callable[[Catalog, pl.DataFrame], pl.DataFrame]
    is_public: bool = False


def _judge_events(catalog: Catalog, subjects: pl.DataFrame) -> pl.DataFrame:
    types = {
        **dict.fromkeys(("role", *_TEXTS, "meaning", "action", "reach"), pl.String),
        **dict.fromkeys(("needs_repair", "is_disruptive"), pl.Boolean),
    }
    return subjects.hstack(pl.DataFrame([asdict(catalog.event(*row)) for row in subjects.rows()], types))


def _judge_reasons(catalog: Catalog, subjects: pl.DataFrame, *, is_fault: bool = False) -> pl.DataFrame:
    flags = ("is_planned", "is_failure", "is_known")
    types = dict.fromkeys(_TEXTS, pl.String) | dict.fromkeys(flags, pl.Boolean)
    meanings = [asdict(catalog.reason(reason, model, is_fault=is_fault)) for reason, model in subjects.rows()]
    return subjects.hstack(pl.DataFrame(meanings, types))


def _describe_states(_: Catalog, __: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(rule_rows("job_states")).select(pl.all().replace("", None))


def _describe_metrics(_: Catalog, __: pl.DataFrame) -> pl.DataFrame:
    metrics = pl.DataFrame([asdict(each) for each in known_metrics()])
    return metrics.select(pl.exclude("names"), name=pl.col("names").list.first())


RULE_TABLES = {
    "event_rules": RuleTable(
        """
        select distinct kind, code, severity, model from notable_events left join hosts using (cluster, host)
        """,
        _judge_events,
    ),
    "reason_rules": RuleTable(
        """
        select distinct reason, model
        from (
            select cluster, host, reason from all_node_records
            union select cluster, host, reason from all_node_changes
        ) left join hosts using (cluster, host)
        """,
        _judge_reasons,
    ),
    "condition_rules": RuleTable(
        """
        select distinct message as reason, model
        from all_events left join hosts using (cluster, host) where kind = 'node_condition'
        """,
        partial(_judge_reasons, is_fault=True),
    ),
    "state_rules": RuleTable("select 1", _describe_states),
    "metric_rules": RuleTable("select 1", _describe_metrics, is_public=True),
    "metric_health_rules": RuleTable(
        "select distinct detail, reason, value from metric_changes where metric = 'health' and value > 0",
        health_rules,
    ),
    "metric_node_rules": RuleTable(node_rule_tables.SAMPLED, node_rule_tables.judge_sampled),
    "k8s_node_rules": RuleTable(node_rule_tables.OBSERVED, node_rule_tables.judge_observed),
}
