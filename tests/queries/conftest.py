"""One ledger for each module, in which every test marked `given` has a cluster of its own."""

import pytest

from gpuledger.models.settings import Settings
from tests.queries.history import Case
from tests.support import Site


@pytest.fixture(scope="module")
def module_ledger(request, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("cases"))
    site.settings = getattr(request.module, "SETTINGS", Settings())
    facts = [
        (table, {**row, "cluster": item.name})
        for item in request.session.items
        if item.path == request.path
        for mark in item.iter_markers("given")
        for some in mark.args
        for table, row in some
    ]
    with site.land(*facts).open() as ledger:
        yield ledger


@pytest.fixture
def case(request, module_ledger):
    return Case(module_ledger, request.node.name)
