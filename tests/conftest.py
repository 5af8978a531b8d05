import subprocess

import pytest
from hypothesis import HealthCheck, settings

from tests.support import FIXTURES, Site

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source = FIXTURES / "agent" / "nvml.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


@pytest.fixture
def switches(nvml_library, tmp_path, monkeypatch):
    """Stands in for the NVIDIA driver. A file in this folder switches a fault on."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml_library))
    monkeypatch.setenv("TEST_NVML", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tmp_path
