import polars as pl
import pytest

from gpuledger.models.rules.job_signatures import candidate_pattern, match_line

CAUSES = {
    "RuntimeError: CUDA error: uncorrectable ECC error encountered": "hardware",
    "n1:1:2 [0] init.cc:9 NCCL WARN Cuda failure 'out of memory'": "user",
    "NCCL WARN Cuda failure 802 'system not yet initialized'": "driver",
    "Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized": "driver",
    "CUDA error: hardware stack error": "user",
    "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error": "ambiguous",
    "CUDA error: unknown error": "ambiguous",
    "NET/IB: Got completion from peer 10.0.0.1<1> with status=IBV_WC_RETRY_EXC_ERR(12)": "ambiguous",
    "NET/IB : Got completion from peer 10.0.0.1<1> with error 5, opcode 0": "none",
    "NET/IB : mlx5_0:1 Got non-fatal async event: port error(10)": "hardware",
    "DataLoader worker (pid 7) is killed by signal: Bus error.": "user",
    "3: [rank3]: ValueError: bad size": "user",
    "[1,2]<stderr>:KeyError: 'x'": "user",
    "(Worker pid=12, ip=10.0.0.1) TypeError: no": "user",
    "ImportError: libcuda.so.1: cannot open shared object file": "ambiguous",
    "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-02T00:00:00 DUE TO PREEMPTION ***": "scheduler",
    "srun: error: n1: task 3: Exited with exit code 1": "none",
    "srun: error: n1: task 0: Out Of Memory": "user",
}


@pytest.mark.parametrize(("line", "cause"), CAUSES.items())
def test_a_known_line_has_its_cause_and_passes_the_prefilter(line, cause):
    assert match_line(line).cause == cause
    assert pl.Series([line]).str.contains(candidate_pattern()).item()


@pytest.mark.parametrize(
    "line",
    [
        "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.",
        "    except KeyError: pass",
        "    raise ValueError(message)",
        "UserWarning: optional plug-in skipped: ImportError: no module",
        "NET/IB : Got non-fatal async event: client reregistration(17)",
        "n1:1:2 [4] NCCL INFO transport/net.cc:1302 -> 6",
        "ls: invalid argument",
    ],
)
def test_a_lookalike_matches_nothing(line):
    assert match_line(line) is None


def test_colour_codes_do_not_hide_an_error():
    assert match_line("\x1b[1;35mValueError\x1b[0m: no").kind == "python_error"


def test_the_node_that_prints_a_node_failure_is_not_named():
    printed = "*** JOB 1 ON n1 CANCELLED AT 2026-03-02T00:00:00 DUE TO NODE FAILURE, SEE SLURMCTLD LOG ***"
    assert match_line(printed).host is None
    assert match_line("srun: error: Node failure on n2").host == "n2"


def test_a_python_error_outranks_a_timeout_only_by_coming_first():
    assert match_line("ValueError: x").rank == match_line("Watchdog caught collective operation timeout").rank
