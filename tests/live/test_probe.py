"""The probe on PyTorch's CPU build: as `--device cpu`, and with the CPU standing in for two GPUs."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import FIXTURES
from tests.support.node import UUID_0, UUID_1, not_passed, rows_of, verdicts
from tests.support.troubles import ago, lost_line

pytestmark = pytest.mark.live
FAULTS = FIXTURES / "agent" / "faults"
PRODUCTS = [f"matmul_{name}" for name in ("bf16", "fp16", "fp8", "tf32", "fp32", "fp64")]
HOST_PASSED = ("probe", None)


@pytest.fixture
def probe(site, switches):
    def probe(fault, *arguments, **env):
        path = os.pathsep.join([str(FAULTS), *filter(None, [os.environ.get("PYTHONPATH")])])
        env |= {"PYTHONPATH": path, "TEST_FAULT": fault}
        result = site.run("probe", "--host", "node1", *arguments, env=env)
        return result.returncode, rows_of(result.stdout), result.stderr

    return probe


def checks_of(rows, gpu):
    return [row["check"].removeprefix("probe.") for row in rows if row["gpu"] == gpu]


def test_healthy_gpus_pass_every_check_and_so_does_their_host(probe):
    status, rows, said = probe("", "--level", "full")
    assert (status, not_passed(rows)) == (0, {}), said
    for gpu in (UUID_0, UUID_1):
        assert checks_of(rows, gpu) == [
            *("passive", *PRODUCTS, "memory", "compute"),
            *("memory_full", "host_copy", "transformer", "full", "peer_copy"),
        ]
    assert checks_of(rows, None) == ["passive", "peer_copy", "all_reduce", "peers", "full", "probe"]
    assert all(row["unit"] and row["model"] == "NVIDIA Test GPU" for row in rows if row["value"])
    assert rows[-1]["gpus_tested"] == 2
    assert sum(bool(row["value"]) for row in rows) == 23


@pytest.mark.parametrize(
    ("fault", "level", "failed", "what"),
    [
        ("flip:matmul", "compute", [each for each in PRODUCTS if "fp8" not in each], "an exact product"),
        ("flip:_scaled_mm", "compute", ["matmul_fp8"], "an exact product"),
        ("late_flip:matmul", "compute", ["matmul_bf16"], "a repeated product"),
        ("flip:bitwise_xor", "compute", ["memory"], "a memory pattern"),
        ("late_flip:layer_norm", "full", ["transformer"], "a repeated pass"),
    ],
)
def test_one_flipped_bit_fails_that_check_on_that_gpu(probe, fault, level, failed, what):
    status, rows, said = probe(fault, "--level", level)
    assert (status, not_passed(rows)) == (3, {(f"probe.{each}", UUID_1): "fail" for each in failed}), said
    assert re.search(f"{UUID_1}: [1-9][0-9]* of [0-9]+ values wrong in {what}", said)
    assert HOST_PASSED not in verdicts(rows)


def test_a_wrong_sum_fails_the_host(probe):
    status, rows, said = probe("flip:all_reduce", "--level", "full")
    assert (status, not_passed(rows)) == (3, {("probe.all_reduce", None): "fail"})
    assert "the sum on GPU 1" in said


def test_a_slow_gpu_is_named_against_the_other_and_left_for_the_ledger_to_judge(probe):
    status, rows, said = probe("slow")
    assert (status, not_passed(rows)) == (3, {})
    assert {row["gpu"] for row in rows if row["message"]} == {UUID_1}
    assert f"probe.matmul_bf16 pass on {UUID_1}: slow, at 5" in said
    assert HOST_PASSED not in verdicts(rows)


def test_one_slow_reading_is_not_enough(probe, switches):
    status, rows, _ = probe("slow_once")
    assert (switches / "was_slow").exists()
    assert (status, verdicts(rows)[HOST_PASSED]) == (0, "pass")


def test_a_hung_gpu_times_out_and_the_other_is_tested(probe):
    status, rows, said = probe("hang:matmul", "--deadline", "10s")
    assert (status, not_passed(rows)) == (3, {("probe.compute", UUID_1): "timeout"})
    assert "matmul_bf16 hung for 10 s" in said
    assert verdicts(rows)["probe.compute", UUID_0] == "pass"


def test_an_ecc_error_fails_the_check_that_met_it(probe):
    status, rows, _ = probe("ecc:matmul", CUDA_VISIBLE_DEVICES="1")
    assert (status, not_passed(rows)) == (3, {("probe.matmul_bf16", UUID_1): "fail"})


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("oom:bitwise_xor", "memory: CUDA out of memory"),
        ("exclusive:ones", "cannot use it: CUDA error: CUDA-capable device(s) is/are busy"),
        ("old_build", "it was not built for compute capability 9.0"),
        ("killed:matmul", "its process ended during matmul_bf16"),
        ("job:bitwise_xor", "a job began to use it"),
    ],
)
def test_what_may_not_be_the_gpus_doing_neither_fails_nor_passes_it(probe, fault, reason):
    status, rows, said = probe(fault, CUDA_VISIBLE_DEVICES=UUID_1)
    assert (status, not_passed(rows)) == (1, {})
    assert reason in said
    assert not {"memory", "compute"} & {*checks_of(rows, UUID_1)}
    assert ("matmul_bf16" in checks_of(rows, UUID_1)) == fault.startswith("oom")


def test_a_part_of_the_host_passes_alone_also_without_fp8_kernels(probe):
    status, rows, _ = probe("unsupported:_scaled_mm", CUDA_VISIBLE_DEVICES="1")
    assert status == 0
    assert [checks_of(rows, gpu) for gpu in (UUID_0, None)] == [["passive"], ["passive"]]
    assert {*PRODUCTS} - {*checks_of(rows, UUID_1)} == {"matmul_fp8"}


def test_a_busy_gpu_is_left_alone_and_the_host_does_not_pass(probe, switches):
    (switches / "busy").touch()
    status, rows, said = probe("flip:matmul")
    assert (status, checks_of(rows, UUID_1)) == (1, ["passive"])
    assert "GPU 1: a job is using it" in said
    assert "compute" in checks_of(rows, UUID_0)
    assert HOST_PASSED not in verdicts(rows)


def test_the_cpu_passes_from_the_node_package_and_clears_no_gpus_fault(site):
    site.run("node-package", "node")
    command = [sys.executable, "node", "probe", "--device", "cpu", "--level", "full", "--host", "node1"]
    result = subprocess.run(
        [*command, "--output", "cpu.jsonl"], cwd=site.root, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert "no GPU was tested" in result.stderr
    rows = rows_of((site.root / "cpu.jsonl").read_text())
    assert {(row["check"].partition(".")[0], row["gpu"]) for row in rows} == {("cpu", None)}
    site.ingest("kernel", site.write("kern.log", lost_line("node1", ago(hours=1))))
    (landing,) = site.ingest("checks", site.root / "cpu.jsonl")
    assert landing.rows_kept == len(rows) == 9
    assert site.tuples("select count(*) from unfit_spans where ended_at is null") == [(1,)]


def test_on_the_cpu_a_flipped_bit_a_slow_device_and_a_hang_show(probe):
    status, rows, _ = probe("late_flip:matmul", "--device", "cpu")
    assert (status, not_passed(rows)) == (3, {("cpu.product_bf16", None): "fail"})
    _, rows, _ = probe("slow", "--device", "cpu")
    assert 0 < rows[0]["value"] < 2 * 512**3 / 1e12 / 0.02
    status, rows, _ = probe("hang:matmul", "--device", "cpu", "--deadline", "1s")
    assert (status, verdicts(rows)) == (3, {("cpu.compute", None): "timeout"})


def test_no_accumulator_of_a_healthy_gpu_can_round_an_exact_product():
    import torch

    from gpuledger.ingest.node.probe.products import PRECISIONS, exact_cases

    # Significant bits: of the operands as the tensor cores read them, and of the narrowest partial sum.
    hardware = {"bf16": (8, 8), "fp16": (11, 11), "fp8": (4, 13), "tf32": (11, 24), "fp32": (11, 24)}

    def cut(values, bits):
        fraction, exponent = torch.frexp(values)
        return torch.ldexp(torch.trunc(fraction * 2**bits) / 2**bits, exponent)

    torch.manual_seed(0)
    for precision in PRECISIONS:
        operand_bits, sum_bits = hardware.get(precision.name, (53, 53))
        dtype = getattr(torch, precision.dtype)
        for rows, columns, expected in exact_cases(precision, 4096, "cpu"):
            rows, columns, expected = rows[:16].double(), columns[:16].double(), expected[:16, :16].double()
            for operand in (rows, columns):
                assert torch.equal(cut(operand, operand_bits).to(dtype).double(), operand)
            terms = rows[:, None] * columns[None]
            assert torch.equal(terms.sum(-1), expected)
            # The worst order is the one in which nothing cancels.
            sums = terms.abs().cumsum(-1)
            assert torch.equal(cut(sums, sum_bits), sums), precision.name
            assert sums[..., -1].min() > 0 and (sums.max() < 65504 or precision.name != "fp16")
