"""Reading pages without a browser."""

import re
from html import unescape
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlsplit

from gpuledger.dashboards.kit.blocks import Chart, Code, Columns, Toolbar
from gpuledger.dashboards.kit.counted import counted_blocks
from gpuledger.dashboards.kit.downloads import Download
from gpuledger.dashboards.kit.table import Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.pages import PAGES
from gpuledger.models.settings import Settings
from gpuledger.queries.scope import TEAMS


def flattened(blocks):
    for block in blocks:
        if isinstance(block, Columns):
            for column in block.columns:
                yield from flattened(column)
        else:
            yield from block.items if isinstance(block, Toolbar) else [block]


class Shown(HTMLParser):
    """All that one link shows."""

    def __init__(self, snapshot, url, settings=None):
        super().__init__()
        parts = urlsplit(url)
        path = parts.path.strip("./")
        self.view = View(snapshot, settings or Settings(), path, dict(parse_qsl(parts.query)))
        blocks = next(page for page in PAGES if page.path == path).blocks(self.view)
        self.blocks = list(flattened(counted_blocks(self.view, blocks)))
        self.tables = {block.key: block for block in self.blocks if isinstance(block, Table)}
        self.figures = {block.key: block.figure for block in self.blocks if isinstance(block, Chart)}
        self.downloads = {
            block.file_name: block.content for block in self.blocks if isinstance(block, Download)
        }
        self.code = [block.text for block in self.blocks if isinstance(block, Code)]
        self.html = "".join(
            str(block.html(self.view) + block.footer(self.view) if isinstance(block, Table) else block)
            for block in self.blocks
            if isinstance(block, Table | str)
        )
        self.text = " ".join(unescape(re.sub("<[^>]*>", " ", self.html)).split())
        self.tags, self.links = set(), []
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def card(self, label):
        """Its value and where it leads."""
        pattern = (
            rf'(?:href="([^"]*)" data-go="top")?><span class="label">{label}<.*?<strong[^>]*>(.*?)</strong>'
        )
        target, value = re.search(pattern, self.html).groups()
        return unescape(value), target and unescape(target)

    def cells(self, key):
        """A table's rows on show, each as its cells' text and link by their heading."""
        html = str(self.tables[key].html(self.view))
        return [
            {
                unescape(label): (
                    " ".join(unescape(re.sub("<[^>]*>", "", cell)).split()),
                    next((unescape(each) for each in re.findall('href="([^"]*)"', cell)), None),
                )
                for label, cell in re.findall(r'<td [^>]*data-label="([^"]*)">(.*?)</td>', row, re.DOTALL)
            }
            for row in html.partition("<tbody>")[2].split("</tr>")[:-1]
        ]


def crawl(snapshot, settings=None, query=""):
    """Every page, and one link of each kind that any of them offers."""
    waiting, seen = [f"./{page.path}{query}" for page in PAGES], set()
    while waiting:
        url = waiting.pop(0)
        parts = urlsplit(url)
        parameters = dict(parse_qsl(parts.query))
        names = parameters.keys() - {"cluster", "pool", "period", "in"}
        names -= {*TEAMS} if parts.path == "./jobs" else set()
        kind = parts.path, parameters.get("view"), frozenset(names)
        if kind not in seen and not any(name.endswith(("_sort", "_rows")) for name in names):
            seen.add(kind)
            shown = Shown(snapshot, url, settings)
            waiting += shown.links
            yield shown
