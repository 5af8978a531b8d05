from functools import cache

import pytest

from gpuledger.dashboards.kit.view import Snapshot
from tests.dashboards.support import Shown
from tests.support import Site


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    @cache
    def build(fill):
        site = fill(Site(tmp_path_factory.mktemp(fill.__name__)))
        site.snapshot = Snapshot(site.open())
        site.show = lambda url, settings=None: Shown(site.snapshot, url, settings)
        return site

    return build
