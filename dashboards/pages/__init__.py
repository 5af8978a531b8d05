"""The pages, in the order of the menu."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.pages import data, drains, exclusions, hosts, incidents, jobs, overview


@dataclass(frozen=True)
class Page:
    title: str
    path: str
    question: str
    blocks: Callable[[View], Blocks]


PAGES = (
    Page("Overview", "", "whether the fleet met its objectives", overview.page),
    Page("Jobs", "jobs", "why each job failed", jobs.page),
    Page("Drains", "drains", "where drain time went", drains.page),
    Page("Hosts", "hosts", "which hosts are likely to fail next", hosts.page),
    Page("Incidents", "incidents", "what breaks, how often and at what cost", incidents.page),
    Page("Exclusions", "exclusions", "which hosts should stay out", exclusions.page),
    Page("Data", "data", "what was read and what is missing", data.page),
)
