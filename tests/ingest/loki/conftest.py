import pytest

from gpuledger.ingest.io import http
from tests.ingest.loki.stand_in import running


@pytest.fixture
def loki(monkeypatch):
    monkeypatch.setattr(http, "LONGEST_PAUSE_SECONDS", 0)
    with running() as stand_in:
        yield stand_in
