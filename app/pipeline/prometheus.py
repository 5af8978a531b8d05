"""`ingest prometheus`: servers named on the command line."""

from collections.abc import Iterable
from dataclasses import replace

from pydantic import ValidationError

from gpuledger.ingest.batch import Batch
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources.prometheus import collect
from gpuledger.models.errors import Refusal
from gpuledger.models.settings import Settings
from gpuledger.models.settings.prometheus import PrometheusSource


def land_servers(
    batch: Batch, urls: Iterable[str], settings: Settings, options: ReadOptions
) -> list[Landing]:
    landings = []
    for source in [source for url in urls for source in _sources_at(url, settings, options.cluster)]:
        own_options = replace(options, cluster=options.cluster or source.cluster)
        try:
            with batch.source("prometheus", source.name, own_options) as landing:
                collect(source, landing)
        except Refusal as refusal:
            raise Refusal(f"{source.name}: {refusal}") from None
        landings.append(landing)
    return landings


def _sources_at(url: str, settings: Settings, cluster: str | None) -> list[PrometheusSource]:
    """The `[[prometheus]]` entries with this URL, which supply the login; else the URL alone."""
    try:
        given = PrometheusSource(url=url)
    except ValidationError:
        # The text may hold a password, so it is not repeated.
        raise Refusal(
            "That is not a server's URL. Write it like http://prometheus.example.org:9090, with any password "
            "percent-encoded. For saved files use `gpuledger ingest metrics`."
        ) from None
    entries = [entry for entry in settings.prometheus if entry.address == given.address]
    return [entry for entry in entries if cluster and entry.cluster == cluster] or entries or [given]
