"""What only a real GPU can show: `pytest -m gpu` on an idle host. Outputs are kept in tests/fixtures/gpus."""

import re
import shutil
import statistics
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import FIXTURES
from tests.support.node import rows_of

pytestmark = pytest.mark.gpu
# In a process of its own, or the probe would find the GPU busy.
PLAIN_MATMUL = """
import sys, torch
from torch.utils.benchmark import Timer
a, b = (torch.randn(8192, 8192, device="cuda", dtype=getattr(torch, sys.argv[1])) for _ in range(2))
seconds = Timer("torch.matmul(a, b)", globals=globals()).blocked_autorange(min_run_time=1).median
print(2 * 8192**3 / seconds / 1e12)
"""
# nvidia-smi's field, the agent's series, and how far two readings a second apart may differ.
READINGS = (
    ("temperature.gpu", "GPU_TEMP", 3),
    ("power.draw", "POWER_USAGE", 30),
    ("pcie.link.width.current", "PCIE_LINK_WIDTH", 0),
    ("pcie.link.width.max", "PCIE_MAX_LINK_WIDTH", 0),
    ("pcie.link.gen.max", "PCIE_MAX_LINK_GEN", 0),
    ("ecc.errors.corrected.aggregate.total", "ECC_SBE_AGG_TOTAL", 0),
    ("ecc.errors.uncorrected.aggregate.total", "ECC_DBE_AGG_TOTAL", 0),
)


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_real_gpu_always_passes_at_full_speed_and_the_agent_agrees_with_nvidia_smi(site):
    fields = ",".join(["uuid", "name", *(field for field, _, _ in READINGS)])
    table = output_of("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits")
    agent = site.run("agent", "--once", "--host", "node1").stdout
    gpus = [line.split(", ") for line in table.splitlines()]
    kept = FIXTURES / "gpus" / re.sub(r"\W+", "-", gpus[0][1].lower())
    kept.mkdir(parents=True, exist_ok=True)
    (kept / "nvidia-smi.csv").write_text(f"{fields}\n{table}")
    (kept / "agent.prom").write_text(agent)
    samples = [each for family in text_string_to_metric_families(agent) for each in family.samples]
    for uuid, _, *texts in gpus:
        values = {each.name: each.value for each in samples if each.labels.get("UUID") == uuid}
        for text, (_, name, slack) in zip(texts, READINGS, strict=True):
            expected = None if "N/A" in text else pytest.approx(float(text), abs=slack)
            assert values.get(f"DCGM_FI_DEV_{name}") == expected, name

    file = site.root / "probe.jsonl"
    for number, level in enumerate(["full", *["compute"] * 100]):
        result = site.run("probe", "--level", level, "--host", "node1", "--output", file)
        if result.returncode or not number:
            shutil.copy(file, kept)
        assert result.returncode == 0, f"probe {number}: {result.stderr}"

    rows = [row for row in rows_of(file.read_text()) if row["gpu"] == gpus[0][0]]
    for name, dtype in (("fp16", "float16"), ("bf16", "bfloat16")):
        speeds = [row["value"] for row in rows if row["check"] == f"probe.matmul_{name}"]
        if speeds or name == "fp16":
            on_first = ("env", f"CUDA_VISIBLE_DEVICES={gpus[0][0]}", sys.executable)
            plain = float(output_of(*on_first, "-c", PLAIN_MATMUL, dtype))
            assert statistics.median(speeds) >= 0.9 * plain
