import pytest

from tests.support.metric_samples import scratch_batch


@pytest.fixture
def batch():
    with scratch_batch() as scratch:
        yield scratch
