"""`ingest prometheus` and `ingest loki`: servers named on the command line.

The settings' entries with a server's URL supply the login, and what the command line leaves out.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from pydantic import ValidationError

from gpuledger.ingest.batch import Batch
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.errors import Refusal
from gpuledger.models.settings import Settings
from gpuledger.models.settings.loki import LokiSource
from gpuledger.models.settings.prometheus import PrometheusSource

Source = TypeVar("Source", PrometheusSource, LokiSource)
# The text may hold a password, so it is not repeated.
_NOT_A_URL = "That is not a server's URL. Write it like {}, with any password percent-encoded. For {}."


def land_prometheus(
    batch: Batch, urls: Iterable[str], settings: Settings, options: ReadOptions
) -> list[Landing]:
    from gpuledger.ingest.sources.prometheus import collect

    try:
        given = [PrometheusSource(url=url) for url in urls]
    except ValidationError:
        saved = "saved files use `gpuledger ingest metrics`"
        raise Refusal(_NOT_A_URL.format("http://prometheus.example.org:9090", saved)) from None
    return [
        _land(batch, "prometheus", entry, options, collect)
        for server in given
        for entry in _entries_for(server, settings.prometheus, options.cluster)
    ]


def land_loki(
    batch: Batch, urls: Iterable[str], settings: Settings, options: ReadOptions, selector: str | None = None
) -> list[Landing]:
    from gpuledger.ingest.sources.loki import collect

    try:
        given = [LokiSource(url=url, selector=selector) for url in urls]
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("selector",):
            raise Refusal(f"--selector: {problem['ctx']['error']}.") from None
        saved = "a saved reply use `gpuledger ingest kernel`"
        raise Refusal(_NOT_A_URL.format("http://loki.example.org:3100", saved)) from None
    landings = []
    for server in given:
        for entry in _entries_for(server, settings.loki, options.cluster):
            zone = entry.timezone if options.timezone == settings.timezone else options.timezone
            source = entry.model_copy(
                update={"selector": server.selector or entry.selector, "timezone": zone}
            )
            landings.append(_land(batch, "loki", source, options, collect))
    return landings


def _entries_for(given: Source, configured: Iterable[Source], cluster: str | None) -> list[Source]:
    """The entries with this URL, and of this cluster if any is; else the URL alone."""
    entries = [entry for entry in configured if entry.address == given.address]
    return [entry for entry in entries if cluster and entry.cluster == cluster] or entries or [given]


def _land(
    batch: Batch, kind: str, source: Source, options: ReadOptions, collect: Callable[[Source, Landing], None]
) -> Landing:
    options = replace(options, cluster=options.cluster or source.cluster)
    try:
        with batch.source(kind, source.name, options) as landing:
            collect(source, landing)
    except Refusal as refusal:
        raise Refusal(f"{source.name}: {refusal}") from None
    return landing
