"""What a Kubernetes node condition says about the node. Agents disagree on whether True is good."""

from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Literal, cast

from gpuledger.models.rules import rule_rows

Judgement = Literal["down", "fatal", "warning"]


@lru_cache(maxsize=4096)
def judge_condition(type: str, status: str) -> Judgement | None:
    """None for a healthy status, and for a condition whose polarity is not known.

    The first type in rules/node_conditions.csv that fits decides. Letter case does not matter.
    """
    for pattern, judgements in _rules().items():
        if fnmatchcase(type.lower(), pattern):
            return judgements.get(status.lower())
    return None


@cache
def _rules() -> dict[str, dict[str, Judgement]]:
    rules: dict[str, dict[str, Judgement]] = {}
    for row in rule_rows("node_conditions"):
        rules.setdefault(row["type"].lower(), {})[row["bad_when"].lower()] = cast(Judgement, row["judgement"])
    return rules
