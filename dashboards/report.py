"""A page as one HTML file that needs no server and fetches nothing."""

import re
from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import files

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from gpuledger.dashboards.kit.blocks import Block, Chart, Columns
from gpuledger.dashboards.kit.markup import badge, joined
from gpuledger.dashboards.kit.table import Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import minute
from gpuledger.queries.scope import hosts_left_out, simulated_clusters

STYLE = files(__package__).joinpath("style.css").read_text()
_DOCUMENT = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:">
<title>GPU fleet reliability, {period}</title>
<style>{style}
:root {{ color-scheme: light; font: 15px system-ui, sans-serif; color: #1d242b; }}
body, .columns > div {{ display: flex; flex-direction: column; gap: 0.9rem; min-width: 0; }}
body {{ max-width: 1100px; margin: 2rem auto; padding: 0 1.5rem; print-color-adjust: exact; }}
.columns {{ display: grid; grid-template-columns: 1fr 1fr; gap: 2.5rem; break-inside: avoid; }}
@media screen and (max-width: 800px) {{ .columns {{ grid-template-columns: 1fr; gap: 0.9rem; }} }}
.gl a, .gl a:hover {{ color: inherit; text-decoration: none; }}
</style>{script}</head>
<body class="gl"><div class="masthead"><b>GPU fleet reliability</b><span>{hosts}, {period}</span></div>
{simulated}{body}<p class="note">Written by gpuledger at {now}.</p></body></html>
""")
# Data cannot forge this: its quotes and brackets are escaped.
_LINK = re.compile(r'<a href="[^"]*" data-go="\w+"')


def simulation_notice(view: View) -> Markup:
    names = [name for name in view.snapshot.ask(simulated_clusters) if view.get("cluster") in (None, name)]
    which = "" if len(names) == len(view.clusters) else f" in {', '.join(names)}"
    return Markup("<p>{}</p>").format(badge(f"Simulated data{which}", "warn")) if names else Markup()


def as_document(view: View, blocks: Iterable[Block]) -> str:
    body = _draw(view, blocks)
    chosen = [f"{kind} {name}" for kind in ("cluster", "pool") if (name := view.get(kind))]
    return str(
        _DOCUMENT.format(
            style=Markup(STYLE),
            script=Markup(f"<script>{get_plotlyjs()}</script>") if 'class="plotly-graph-div"' in body else "",
            hosts=", ".join(chosen or view.clusters) + ", GPU hosts" * bool(view.ask(hosts_left_out)),
            period=f"{minute(view.window.since, view.zone)} to {minute(view.window.until, view.zone)}",
            simulated=simulation_notice(view),
            body=Markup(_LINK.sub("<a", body)),
            now=minute(view.now, view.zone),
        )
    )


def _draw(view: View, blocks: Iterable[Block]) -> Markup:
    parts = []
    for block in blocks:
        if isinstance(block, Columns):
            columns = (Markup("<div>{}</div>").format(_draw(view, column)) for column in block.columns)
            parts.append(Markup('<div class="columns">{}</div>').format(joined(columns)))
        elif isinstance(block, Chart):
            options = {"displayModeBar": False, "responsive": True}
            html = block.figure.to_html(options, full_html=False, include_plotlyjs=False, div_id=block.key)
            parts.append(Markup(html))
        elif isinstance(block, Table):
            parts.append(replace(block, shown=len(block.rows)).html(view))
        elif isinstance(block, Markup):
            parts.append(block)
    return joined(parts, "\n")
