"""The fleet as squares in rack order, darker for a higher risk. Each square is a link."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby
from math import ceil
from statistics import median

from markupsafe import Markup

from gpuledger.dashboards.kit.markup import joined, legend, note
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import percent
from gpuledger.queries.scope import Row

MOST_SQUARES = 1200
# Multiples of the typical host's risk at which the shade changes.
_LEVELS = (1.5, 2.5, 4)
_SHADES = (
    "light-dark(#e3e6ea,#29313b)",
    "light-dark(#c4b5e3,#57478a)",
    "light-dark(#8f6fcb,#9579db)",
    "light-dark(#4b238f,#dccbff)",
)
_UNKNOWN = "repeating-linear-gradient(45deg,#8f8f8f 0 1px,transparent 1px 4px)"


def fleet_map(view: View, hosts: Sequence[Row], risks: Sequence[Row]) -> Markup:
    """The map with its legend.

    In a fleet too large to draw, neighbours share a square, which shows and opens the worst of them.
    """
    risk_of = {(risk["cluster"], risk["host"]): risk for risk in risks}
    ranked = [(row, risk_of[key]) for row in hosts if (key := (row["cluster"], row["host"])) in risk_of]
    scores = [risk["score"] for _, risk in ranked if risk["score"] is not None]
    bounds = [level * median(scores) for level in _LEVELS] if scores else []
    per_square = max(1, ceil(len(ranked) / MOST_SQUARES))
    has_clusters = len({row["cluster"] for row, _ in ranked}) > 1

    def group_name(pair: tuple[Row, Row]) -> str:
        row = pair[0]
        return " ".join(
            filter(None, (row["cluster"] if has_clusters else "", row["rack"] if per_square == 1 else ""))
        )

    def square(sharing: Sequence[Row]) -> Markup:
        worst = max(sharing, key=lambda risk: -1 if risk["score"] is None else risk["score"])
        shade = _UNKNOWN if worst["score"] is None else _SHADES[bisect_right(bounds, worst["score"])]
        title = f"{worst['host']}: {percent(worst['score'])}{', down now' if worst['is_down'] else ''}"
        return Markup('<a href="{}" data-go="top" title="{}" class="{}" style="background:{}"></a>').format(
            view.host_link(worst), title, "down" if worst["is_down"] else "", shade
        )

    groups = []
    for name, pairs in groupby(ranked, group_name):
        own = [risk for _, risk in pairs]
        squares = (square(own[start : start + per_square]) for start in range(0, len(own), per_square))
        groups.append(Markup("<section>{}<div>{}</div></section>").format(name, joined(squares)))
    names = [f"under {percent(bounds[0])}", *(f"from {percent(bound)}" for bound in bounds)] if bounds else []
    key_line = legend([*zip(names, _SHADES, strict=False), ("unknown", _UNKNOWN)])
    sharing = f" Each square is the riskiest of {per_square} neighbours." if per_square > 1 else ""
    return Markup('<div class="map">{}</div>{}{}').format(
        joined(groups), key_line, note(f"A ring marks a host that is down.{sharing}")
    )
