import pytest

from tests.ingest.slurm.support import reader_in


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    with reader_in(tmp_path_factory.mktemp("slurm")) as opened:
        yield opened
