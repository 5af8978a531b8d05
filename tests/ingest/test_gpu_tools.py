import json
import os
from itertools import chain, zip_longest

import pytest

from gpuledger.app.pipeline.auto import land_folder
from gpuledger.app.pipeline.update import updating
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import recognise
from gpuledger.ingest.sources.gpu_tools.runs import runs_in
from gpuledger.models.errors import Refusal
from gpuledger.queries.advice.host_report import host_report
from gpuledger.queries.exclusions import assess
from gpuledger.queries.scope import Scope
from tests.ingest.tables import parse
from tests.queries.test_refresh import assert_as_if_rebuilt
from tests.support import Site, at
from tests.support.tool_output import (
    MODEL,
    RULE,
    burn,
    diag,
    diag_json,
    health,
    health_json,
    labelled,
    nccl,
    smi,
)
from tests.support.troubles import boot, event, fleet

MISMATCH = "A memory mismatch was detected on GPU 3, but no error was reported by CUDA or NVML."
BUSY = "GPU 3 Error using CUDA API cuCtxCreate: 'CUDA-capable device(s) is/are busy or unavailable'"
DOUBLE_BIT = ("Detected 2 volatile double-bit ECC error(s) in", "GPU 3.")
DIED = {"work": "-1 (0 Gflop/s)", "errors": "1641686072  (DIED!)", "verdict": "FAULTY"}
NAMELESS = [("GPU Memory", "Pass - GPUs: 0, 1, 2"), ("", "Fail - GPU: 3")]
DIAG_FAILS = diag(("Inforom", "Pass"), *NAMELESS, ("Warning", "GPU 3 is too slow"))
DIAG_MISCOMPUTES = diag(*NAMELESS, ("Warning", MISMATCH))
BURN_MISCOMPUTES = burn(errors="7  (WARNING!)", verdict="FAULTY")
DIAG_PASSES = diag(("Inforom", "Pass"), ("GPU Memory", "Pass - All"), ("Memtest", "Skip - All"), ids=8)
JSON_PASSES = diag_json({"GPU Memory": {"results": [{"gpu_id": "0", "status": "Pass"}]}})
HEALTHY = [DIAG_PASSES, JSON_PASSES, health("Healthy"), health_json("Healthy"), nccl(), burn()]
HEALTHY += [smi({}, {}), smi({}, {}, is_xml=True)]


def events(text, **options):
    return [row for row in parse("checks", text, **{"host": "gpu01", **options})[0] if "kind" in row]


def troubles(text):
    """What each event but a pass is, and of which GPU."""
    return [
        row["message"]
        .partition(":")[0]
        .replace("failed", "timeout" if "is_timeout" in row["details"] else row["severity"])
        if row["kind"] == "check"
        else row["kind"]
        for row in events(text)
        if row["severity"] != "passed"
    ]


def passes(text):
    """The checks that the whole host passed."""
    names = (row["message"].partition(":")[0] for row in events(text) if not row["gpu_uuid"])
    return {name.removesuffix(" passed") for name in names if name.endswith(" passed")}


def gpu_result(status, warning=None):
    said = {"warnings": [{"warning": warning}]} if warning else {}
    return {"results": [{"entity_group": "GPU", "entity_id": 3, "status": status, **said}]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (DIAG_MISCOMPUTES, ["dcgmi.memory failed on GPU 3"]),
        (diag(*NAMELESS).removesuffix("+\n"), ["dcgmi.memory failed on GPU 3"]),
        (diag(("PCIe", "Fail - All")), ["dcgmi.pcie failed"]),
        (diag(*NAMELESS).replace(" |\n+--", " | <- this one\n+--"), ["dcgmi.memory failed on GPU 3"]),
        (
            diag(("memory", "Fail"), ("", "GPU0: Pass"), ("", "GPU3: Fail"), ("Warning: GPU3", MISMATCH)),
            ["dcgmi.memory failed on GPU 3"],
        ),
        (
            diag(
                ("Page Retirement/Row Remap", "Fail"),
                ("Error", "GPU 3 had uncorrectable memory errors and row remapping failed."),
                ("Inforom", "Pass"),
            ),
            ["dcgmi.software failed on GPU 3", "row_remap_failure"],
        ),
        (
            diag(
                ("diagnostic", "Warn"),
                ("", "GPU3: Fail"),
                ("Warning: GPU3", "There were thermal violations totaling 2.0 seconds for GPU 3"),
            ),
            ["thermal_throttle"],
        ),
        (
            diag_json({"memory": gpu_result("Fail", MISMATCH)}, "DCGM Diagnostic"),
            ["dcgmi.memory failed on GPU 3"],
        ),
        (
            diag_json(
                {"PCIe": {"results": [{"gpu_ids": "1", "status": "Fail", "warnings": "slow"}]}}, indent=None
            ),
            ["dcgmi.pcie failed on GPU 1"],
        ),
        (diag_json({"memory": gpu_result("Fail", MISMATCH)})[:-25], ["dcgmi.memory failed on GPU 3"]),
        (health("Failure", *DOUBLE_BIT), ["dcgmi.health failed on GPU 3"]),
        (health_json("Failure", *DOUBLE_BIT), ["dcgmi.health failed on GPU 3"]),
        (health("Failure", "Something new."), ["dcgmi.health failed on GPU 3"]),
        (health("Failure", "GPU 3's NvLink link 7 is currently down"), ["dcgmi.health failed on GPU 3"]),
        (
            health("Failure", *(f"GPU 3's NvLink link {n} is currently down" for n in range(12))),
            ["gpu_health"],
        ),
        (
            health("Failure", "Detected 1 replay NvLink errors on GPU 3's NVLink", "(should be 0)"),
            ["nvlink_error"],
        ),
        (health("Failure", "IMEX daemon status is -3 (not READY)"), []),
        (health("Warning", "Detected clocks event due to power violation in GPU 3."), []),
        (nccl(wrong="12"), ["nccl.all_reduce failed"]),
        (nccl(wrong="2e+06").partition("# Out")[0], ["nccl.all_reduce failed"]),
        (nccl(wrong="2e-07", column="error"), []),
        (nccl(wrong="1e+00", column="error", summary="2 FAILED"), ["nccl.all_reduce failed"]),
        (nccl(["gpu01", "gpu02"], wrong="12"), ["nccl.all_reduce inconclusive"] * 2),
        (nccl(gpus=0, wrong="12").replace("478.71", "530.00"), ["nccl.all_reduce inconclusive"]),
        (burn(errors="17  (WARNING!)", verdict="FAULTY"), ["gpu-burn.float failed"]),
        (burn(errors="17  (WARNING!)").partition("Summary")[0], ["gpu-burn.float failed"]),
        (
            burn(**DIED, said="Failure during compute: Error in SGEMM: launch failure\n"),
            ["gpu-burn.float failed"],
        ),
        *(
            (smi({}, own, is_xml=is_xml), expected)
            for is_xml in (False, True)
            for own, expected in [
                ({"failed": "Yes"}, ["nvidia-smi.memory failed", "row_remap_failure"]),
                ({"volatile": 1}, ["nvidia-smi.ecc failed"]),
                ({"action": "Reset"}, ["nvidia-smi.reset failed"]),
                ({"action": "Drain P2P"}, ["nvlink_error"]),
                ({"state": "In Progress", "status": "N/A"}, ["nvidia-smi.fabric timeout"]),
                ({"status": "Insufficient Resources"}, ["nvidia-smi.fabric failed"]),
                ({"status": "Not Supported"}, []),
                ({"state": "N/A", "status": "N/A", "summary": "N/A"}, []),
                ({"summary": "Unhealthy"}, ["nvlink_error"]),
                ({"failed": "GPU is lost"}, ["nvidia-smi.present failed"]),
                ({"pending": "Yes"}, ["row_remap"]),
                ({"thermal": "Active"}, ["thermal_throttle"]),
                ({"width": 8, "busy": 100}, ["pcie_degraded"]),
                ({"width": 8, "generation": 1}, []),
            ]
        ),
        (
            "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error\n",
            ["nvidia-smi.present failed"],
        ),
        (
            "Remapped Rows\n  Remapping Failure Occurred : Yes\n",
            ["nvidia-smi.memory failed", "row_remap_failure"],
        ),
        # What grep leaves of several GPUs.
        (
            "".join(f"ECC Errors\n Volatile\n  SRAM Uncorrectable : {count}\n--\n" for count in (0, 1, 0)),
            ["nvidia-smi.ecc failed"],
        ),
        (
            "".join(f"Remapping Failure Occurred : {each}\n" for each in ("No", "Yes")),
            ["nvidia-smi.memory failed", "row_remap_failure"],
        ),
        ("Retired Pages\n Single Bit ECC : 9\n Double Bit ECC : 0\n--\n" * 8, []),
        (
            "Fabric\n State : Completed\n Status : Unknown Error\n CliqueId : 0\n",
            ["nvidia-smi.fabric failed"],
        ),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, list) else "",
)
def test_what_an_output_holds_against_its_host(text, expected):
    assert troubles(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        diag(("Persistence Mode", "Fail"), ("Error", "Persistence mode for GPU 0 is disabled.")),
        diag(
            ("software", "Fail"), ("", "GPU0: Fail"), ("Warning: GPU0", "Persistence mode for GPU 0 is off")
        ),
        diag(("GPU Memory", "Fail - All"), ("Warning", BUSY)),
        diag(("GPU Memory", "Skip - All")),
        diag_json({"memory": gpu_result("Pass", "Couldn't allocate at least 75.0% of GPU memory on GPU 3")}),
        '{\n\t"DCGM Diagnostic" : \n\t{\n\t\t"runtime_error" : "No GPU is free"\n\t}\n}\n',
        "Error: Health watches not enabled. Please enable watches. \n",
        nccl().partition("#       size")[0] + "gpu01: Test CUDA failure common.cu:891 'out of memory'\n",
        burn(**DIED, said="Couldn't init a GPU test: Error in C alloc: out of memory\n"),
        burn(work="0 (0 Gflop/s)"),
        "Remapped Rows\n  Remapping Failure Occurred : No\n",
    ],
    ids=lambda _: "",
)
def test_what_was_skipped_or_could_not_start_neither_fails_nor_passes_the_host(text):
    assert (troubles(text), passes(text)) == ([], set())


def test_each_subject_that_was_tested_passes_by_itself():
    assert [sorted(passes(text)) for text in HEALTHY] == [
        ["dcgmi.diag", "dcgmi.memory", "dcgmi.software"],
        ["dcgmi.diag", "dcgmi.memory"],
        *[["dcgmi.health"]] * 2,
        ["nccl.all_reduce"],
        ["gpu-burn.float"],
        *[[f"nvidia-smi.{name}" for name in ("ecc", "fabric", "memory", "present", "reset")]] * 2,
    ]
    assert passes(nccl(wrong="N/A")) == {"nccl.all_reduce.unchecked"}


@pytest.mark.parametrize("text", HEALTHY, ids=lambda _: "")
def test_a_healthy_run_that_is_cut_anywhere_neither_fails_nor_passes(text):
    end = max(text.rfind(last) for last in ("\n+--", "OK", ": No", "</nvidia_smi_log>"))
    # Of JSON, the last brace but one closes the results.
    end = text.rfind("\n\t}") if text.startswith("{") else end
    runs = [run for size in range(end + 1) for run in runs_in(text[:size])]
    assert runs
    assert [run.text for run in runs if run.tool.parse(run.text).checks] == []


def test_speeds_are_values_but_not_those_of_a_run_on_several_hosts():
    def speeds(text):
        rows = [(row["gpu_uuid"], json.loads(row["details"])) for row in events(text)]
        return [(gpu, own["value"], own["unit"], own.get("model")) for gpu, own in rows if "value" in own]

    # The first reading includes the start-up, and is printed again whenever another GPU reports.
    early = "".join(
        f"\r{n}0.0%  proc'd: {n}00 (52000 Gflop/s) - 100 (9000 Gflop/s)   errors: 0 - 0   temps: 40 C - 40 C "
        for n in range(1, 5)
    )
    assert speeds(burn(said=early)) == [
        ("GPU-aa00", 52000, "Gflop/s", MODEL),
        ("GPU-aa01", 51000, "Gflop/s", MODEL),
    ]
    assert speeds(burn()) == [("GPU-aa00", 52000, "Gflop/s", MODEL)]
    assert speeds(nccl()) == [(None, 478.71, "GB/s for 8589934592 bytes of float on 8 GPUs", MODEL)]
    assert speeds(nccl(["gpu01", "gpu02"])) == []
    info = ("Info", "GPU 0 calculated at approximately 812.50 gigaflops during this test")
    assert speeds(diag(("Diagnostic", "Pass - All"), info)) == [(None, 812.5, "Gflop/s", None)]


def test_a_gpu_that_stops_while_another_burns_on_is_a_timeout():
    (row,) = (row for row in events(burn().replace("90.0%", "40.0%")) if row["severity"] == "failed")
    assert (row["gpu_uuid"], json.loads(row["details"])["is_timeout"]) == ("GPU-aa01", True)


def test_a_diagnostic_that_ends_in_an_empty_section_is_whole():
    empty = "+-----  Stress  ------------+------------------------------------------------+\n"
    assert "dcgmi.diag" in passes(DIAG_PASSES.removesuffix(RULE) + empty + RULE)
    assert passes(DIAG_PASSES.removesuffix(RULE) + empty) == set()


def test_links_that_dcgm_2_misses_on_a_card_with_no_bridge_are_a_warning():
    def pcie(links, *head):
        said = ", ".join(f"GPU 0's NvLink link {link} is currently down" for link in links)
        return diag(*head, ("PCIe", "Fail - All"), ("Warning", said))

    assert (troubles(pcie(range(12))), passes(pcie(range(12)))) == (["gpu_health"], set())
    for text in (pcie([4, 5]), pcie(range(12), ("DCGM Version", "3.3.9"))):
        assert troubles(text) == ["dcgmi.pcie failed on GPU 0"]


def test_a_gpu_that_cannot_tell_its_brand_is_lost_but_not_one_whose_fan_cannot_be_read():
    def unreadable(label):
        return smi({}).replace("    GPU UUID", f"    {label}    : Unknown Error\n    GPU UUID")

    assert troubles(unreadable("Product Brand")) == ["nvidia-smi.present failed"]
    assert troubles(unreadable("Fan Speed")) == []


def test_the_heading_that_each_worker_repeats_in_a_redirected_burn_starts_no_run():
    heading = "Using compare file: compare.ptx\nBurning for 60 seconds.\n"
    started = "Initialized device 1 with 81008 MB of memory (80400 MB available), using FLOATS\n"
    assert passes(burn().replace("done\n", f"{heading}{started}done\n")) == {"gpu-burn.float"}
    assert troubles(burn(**DIED, said=f"Couldn't init a GPU test: out of memory\n{heading}")) == []


def test_burns_that_list_no_gpus_are_told_apart():
    text = burn(errors="7  (WARNING!)", verdict="FAULTY", models=()) + burn(models=())
    assert [row["severity"] for row in events(text)] == ["failed", "passed"]


def test_a_burn_of_some_of_the_listed_gpus_does_not_pass_the_host():
    assert passes(burn(models=[MODEL] * 8)) == set()


def test_a_collective_that_dies_before_its_first_row_is_named_as_its_pass_will_be():
    died = "gpu01: Test CUDA failure common.cu:891 'uncorrectable ECC error encountered'\n"
    assert troubles(nccl().partition("#       size")[0] + died) == ["nccl.all_reduce failed"]


def test_lifetime_counts_that_lost_their_heading_are_not_volatile():
    assert troubles(smi({}).replace("Aggregate", "")) == []


def test_the_counts_of_a_mig_device_neither_hide_its_gpus_nor_make_another_gpu():
    mig = "MIG Device\n ECC Errors\n  Volatile\n   SRAM Uncorrectable : 0\n    PCI\n"
    text = (
        smi({})
        .replace("    PCI\n", mig)
        .replace("DRAM Uncorrectable            : 0", "SRAM Uncorrectable : 1")
    )
    assert [row["gpu_uuid"] for row in events(text) if row["severity"] == "failed"] == ["GPU-aa00"]


def test_a_heading_or_a_remark_is_no_host():
    text = f"{'-' * 16}\nResults\n{'-' * 16}\nNote: {DIAG_FAILS}"
    assert {row["host"] for row in events(text)} == {"gpu01"}


def test_gpu_burn_names_a_gpu_only_where_cuda_must_number_them_as_nvidia_smi_does():
    def blamed(models):
        return [
            row["gpu_uuid"]
            for row in events(burn(verdict="FAULTY", models=models))
            if row["severity"] == "failed"
        ]

    assert [blamed(each) for each in ([MODEL] * 2, [MODEL, "T4"], [MODEL] * 8)] == [
        ["GPU-aa01"],
        [None],
        [None],
    ]


@pytest.mark.parametrize("text", [*HEALTHY, DIAG_FAILS, smi({"volatile": 3})], ids=lambda _: "")
def test_any_way_of_saving_gives_the_same_events(text, tmp_path):
    expected = events(text, until=at())
    for saved in (
        text.replace("\n", "\r\n").encode("utf-16"),
        f"root@gpu01:~# date\n{text}root@gpu01:~# ".encode(),
        "\n".join(line.strip(" \t") for line in text.split("\n")).encode(),
        labelled("gpu01", text).encode(),
        text.replace("\r", "\n").replace("\n", "\0\r").encode(),
        labelled(" 0", text).encode(),
        f"{'-' * 16}\ngpu01\n{'-' * 16}\n{text}".encode(),
    ):
        (path := tmp_path / "saved.txt").write_bytes(saved)
        assert (recognise(InputFile(path, path.name)), events(saved, until=at())) == ("gpu-tools", expected)


def test_hosts_whose_lines_are_mixed_keep_their_own_results():
    parts = (labelled(*each).splitlines(True) for each in (("a1", DIAG_FAILS), ("a2", DIAG_PASSES)))
    text = "".join(chain(*zip_longest(*parts, fillvalue="")))
    assert {row["host"] for row in events(text) if row["severity"] == "failed"} == {"a1"}
    assert {row["host"] for row in events(text) if row["message"] == "dcgmi.diag passed"} == {"a2"}


def test_a_missing_host_is_asked_for_and_a_given_one_replaces_a_containers_name():
    with pytest.raises(Refusal, match="Pass --host"):
        parse("checks", DIAG_FAILS)
    with pytest.raises(Refusal, match="by task"):
        events(labelled(0, DIAG_FAILS) + labelled(1, DIAG_PASSES))
    assert [row["host"] for row in events(nccl(["5f2c9a01be77"]))] == ["gpu01"]
    assert [row["host"] for row in events(nccl(["a1"]) + nccl(["a2"]))] == ["a1", "a2"]


@pytest.mark.parametrize(
    ("stamp", "expected"),
    [
        ("Mon Mar  2 01:00:00 UTC 2026", at(hours=1)),
        ("Mon 02 Mar 2026 02:00:00 PM CET", at(hours=13)),
        ("Mon  2 Mar 02:00:00 CET 2026", at(hours=1)),
        ("Mon Mar  2 01:00:00 CST 2026", at(days=1)),
        ("2026年 03月 02日 星期一 01:00:00 CST", at(days=1)),
    ],
)
def test_a_runs_own_time_counts_if_its_zone_is_known(stamp, expected):
    text = burn().replace("Mon Mar  2 01:00:00 UTC 2026", stamp)
    assert {row["occurred_at"] for row in events(text, timezone="Europe/Berlin", until=at(days=1))} == {
        expected
    }


def test_a_copy_of_an_old_run_in_an_unknown_zone_is_no_newer_than_any_zone_allows():
    text = burn().replace("01:00:00 UTC 2026", "01:00:00 PST 2020")
    assert {row["occurred_at"] for row in events(text)} == {at(hours=13).replace(year=2020)}


def test_a_pipe_has_no_time_and_is_asked_for_one(site):
    result = site.run("ingest", "auto", "-", "--host", "gpu01", stdin=DIAG_FAILS)
    assert (result.returncode, "--to" in result.stderr) == (1, True)


def load(site, files, moment):
    """`ingest auto` of each text, with its name as --host."""
    with updating(site.folder, site.settings) as batch:
        for name, text in files.items():
            os.utime(path := site.write(name, text), (moment.timestamp(),) * 2)
            options = ReadOptions(cluster="lab", timezone="UTC", host=name)
            assert not land_folder(batch, [str(path)], options).failures


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    outputs = {
        "diag": DIAG_FAILS,
        "burn": burn(),
        "sums": nccl(["sums"], wrong="12"),
        "remap": smi({}, {"failed": "Yes"}, attached=8),
        "capped": smi({"generation": 1}, {"busy": 100}, is_xml=True),
        "pair1": nccl(["pair1", "pair2"], wrong="12"),
        "mended": DIAG_FAILS + DIAG_PASSES,
        "relapsed": DIAG_PASSES + DIAG_FAILS,
        "part-tested": DIAG_FAILS + diag(("GPU Memory", "Pass - All"), ids=1),
        "quick-tested": DIAG_FAILS + diag(("Inforom", "Pass")) + health("Healthy"),
        "lost-looked-at": smi(*[{}] * 8) + health("Healthy") + diag(("Inforom", "Pass")),
        "lost-tested": DIAG_PASSES,
        "link-looked-at": diag(("PCIe", "Pass - All"), ids=8),
    }
    for end in ("", "-booted"):
        outputs |= {
            f"wrong-diag{end}": DIAG_MISCOMPUTES + DIAG_PASSES,
            f"wrong-sums{end}": nccl(["a"], wrong="12") + nccl(["a"]),
            f"wrong-burn{end}": BURN_MISCOMPUTES + burn().replace("01:00:00", "01:30:00"),
        }
    outputs["died-burn"] = burn(**DIED) + burn().replace("01:00:00", "01:30:00")
    more = [boot(host, at(hours=3)) for host in outputs if host.endswith("booted")]
    more += [event("link-looked-at", at(), code=74, pci="0000:10:00", severity="fatal")]
    lost = [event(host, at(), pci="0000:10:00") for host in outputs if host.startswith("lost")]
    site = Site(tmp_path_factory.mktemp("tools")).land(*fleet([*outputs, "pair2"]), *lost, *more)
    load(site, outputs, at(hours=2))
    return site


def test_only_a_fault_of_its_own_that_no_like_test_has_cleared_leaves_a_host_unfit(lab):
    with lab.open() as ledger:
        healths = assess(ledger, Scope(until=at(hours=4)), lab.settings).hosts.values()
    assert {each.host: each.rule for each in healths if each.health == "unfit"} == {
        **dict.fromkeys(("diag", "sums", "relapsed", "part-tested", "quick-tested"), "failed_check"),
        "remap": "pending_rma",
        **dict.fromkeys(("wrong-diag", "wrong-sums", "wrong-burn"), "failed_check"),
        **dict.fromkeys(("lost-looked-at", "link-looked-at"), "unresolved_fault"),
    }
    flagged = lab.tuples("select distinct host from events where role in ('fatal', 'warning')")
    assert not {"burn", "capped", "pair1", "pair2"} & {host for (host,) in flagged}
    assert_as_if_rebuilt(lab)


def test_a_hosts_timeline_says_why_a_pass_cleared_nothing(lab):
    with lab.open() as ledger:
        report = host_report(ledger, Scope(), lab.settings, "part-tested", at(hours=3))
    said = "Check dcgmi.memory passed, but on fewer GPUs than the host has"
    assert said in [row["what"] for row in report.timeline]


def test_a_failed_remapping_of_unknown_age_is_no_failure_at_the_time_of_reading(lab):
    assert lab.rows("from failures where host = 'remap'") == []


def test_a_file_that_grows_keeps_its_runs_times_and_one_written_again_is_a_new_run(site):
    load(site, {"appended": DIAG_FAILS, "rewritten": DIAG_FAILS}, at(hours=1))
    for _ in range(2):
        load(site, {"appended": DIAG_FAILS + DIAG_PASSES, "rewritten": DIAG_FAILS}, at(hours=2))
    assert site.tuples("select host, occurred_at from events where severity = 'failed' order by all") == [
        ("appended", at(hours=1)),
        ("rewritten", at(hours=1)),
        ("rewritten", at(hours=2)),
    ]


def test_auto_takes_no_result_from_a_jobs_output_but_the_kinds_name_does(site):
    crash = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
    row = json.dumps({"time": at().isoformat(), "host": "gpu01", "check": "probe", "result": "pass"})
    for name, text in {
        "slurm-7.out": smi({}) + crash,
        "slurm-8.out": nccl(wrong="12"),
        "burn-9.out": labelled("gpu01", burn()),
        "slurm-10.out": f"{row}\n",
        "slurm-11.out": "BlockName=mine Nodes=gpu01\n",
        "train.log": nccl(wrong="12") + "step 1 loss 2.3\n",
        "run.log": "BlockName=mine Nodes=gpu01\n" + "read a shard of 512 rows\n" * 9,
        # What else it holds lies beyond the start.
        "long.log": labelled("gpu01", DIAG_PASSES) * 200 + "[rank 0] read a shard\n" * 50,
    }.items():
        site.write(f"logs/{name}", text)
    with updating(site.folder, site.settings) as batch:
        outcome = land_folder(batch, [str(site.root / "logs")], ReadOptions(timezone="UTC"))
    assert not outcome.failures
    assert {each.kind for each in outcome.landings} == {"job-logs"}
    told = [each.notices for each in outcome.landings] + list(outcome.skipped.values())
    assert sum("ingest gpu-tools" in str(each) for each in told) == 5
    assert site.tuples("select distinct job_id from landed.job_errors where cause = 'user'") == [("7",)]
    assert site.rows("from events") == []
    site.ingest("checks", site.root / "logs" / "slurm-8.out")
    assert site.tuples("select host, severity from events") == [("gpu01", "failed")]


def test_prompts_and_a_launchers_lines_leave_a_file_the_tools_own(tmp_path):
    noise = "gpu01:41:41 [0] NCCL INFO Channel 00/16\nWarning: Permanently added 'gpu01' (ED25519).\n" * 99
    (path := tmp_path / "out.txt").write_text(f"$ date\nMon Mar  2 2026\n{DIAG_FAILS}" * 99 + noise + nccl())
    assert recognise(InputFile(path, path.name)) == "gpu-tools"
    assert recognise(InputFile(path, path.name), job="7") != "gpu-tools"
    assert runs_in("Fabric\nhost,gpus\ngpu01,8\n") == []
