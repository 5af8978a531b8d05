"""What current DCGM exporters send, made up. One ledger, with a host for each case. Times are minutes."""

import csv
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuledger.models.rules import rule_rows
from gpuledger.models.rules.metric_names import metrics_by_name
from gpuledger.queries.advice.rma import gpu_to_repair
from gpuledger.queries.build import refresh
from gpuledger.queries.doctor.blind_spots import unplaced_events
from tests.queries.history import job
from tests.queries.test_metric_events import events, in_minutes
from tests.queries.test_refresh import assert_as_if_rebuilt
from tests.support import Site, at
from tests.support.metric_samples import START, dcgm, openmetrics, series

pytestmark = pytest.mark.slow

GAP = [None] * 20
SXM, CARD = "NVIDIA H100 80GB HBM3", "NVIDIA A100-PCIE-40GB"


def exporter(field, host, values, **labels):
    return [
        (own | {"__name__": f"DCGM_EXP_{field}"}, *rest) for own, *rest in dcgm("", host, values, **labels)
    ]


def health(host, watch, *stages, **labels):
    """Each stage is a code, a status and its minutes. As in the exporter, a code starts a new series."""
    samples, start = [], 0
    for code, status, minutes in stages:
        names = {"health_watch": watch, "health_error_code": f"DCGM_FR_{code}", "modelName": SXM} | labels
        samples += exporter("GPU_HEALTH_STATUS", host, [status] * minutes, start=start, **names)
        start += minutes
    return samples


def narrow_link(host, loads):
    return [
        *dcgm("GPU_UTIL_RATIO", host, loads),
        *dcgm("PCIE_LINK_WIDTH", host, [16] * 2 + [8] * (len(loads) - 2)),
    ]


def boot(host, minute):
    times = [START - 9000] * 5 + GAP + [START + minute * 60] * 15
    return series("node_boot_time_seconds", times, instance=f"{host}:9100")


OK = ("OK", 0, 3)
NVLINK_FIELDS = [
    *(
        "ERROR_DL_CRC",
        "CRC_ERROR_TOTAL",
        "ERROR_DL_REPLAY",
        "REPLAY_TOTAL",
        "ERROR_DL_RECOVERY",
        "RECOVERY_TOTAL",
    ),
    *("COUNT_RX_ERRORS", "INTEGRITY_ERROR_TOTAL", "RX_SYMBOL_ERROR_TOTAL", "RECOVERY_SUCCESSFUL_TOTAL"),
]
CASES = [
    narrow_link("ratio", [0.1, 0.1, 0.97, 1, 0.99, 1]),
    narrow_link("ratio-full", [0, 0, 1, 1]),
    narrow_link("ratio-idle", [0.9, 0.9, 0.2, 0.3, 0.02]),
    narrow_link("percent", [0, 0, 97, 100]),
    narrow_link("percent-idle", [97, 97, 1, 1, 1, 30, 30]),
    *[dcgm(f"NVLINK_{field}", f"link{number}", [4, 4, 5]) for number, field in enumerate(NVLINK_FIELDS)],
    dcgm("NVLINK_RECOVERY_FAILED_TOTAL", "link-lost", [0, 0, 1, 1]),
    dcgm("THERMAL_VIOLATION", "units", [5e9] * 3),
    dcgm("GPU_THERMAL_THROTTLE_SECONDS_TOTAL", "units", [5, 5, 5.25], start=3),
    dcgm("ECC_DBE_AGG_TOTAL", "dip", [2, 2, 0, 2, 2]),
    dcgm("ECC_DBE_AGG_TOTAL", "dip-and-more", [2, 2, 0, 3, 3]),
    dcgm("ECC_DBE_AGG_TOTAL", "wiped", [2, 2, 0, 1, 1]),
    dcgm("SRAM_EXCEEDED", "sram", [0, 1]),
    dcgm("XID_ERRORS", "upgrade", [0, 0], DCGM_FI_DRIVER_VERSION="570.1"),
    dcgm("GPU_TEMP", "upgrade", [60], start=1, DCGM_FI_DRIVER_VERSION="SKIPPING DCGM VALUE"),
    dcgm(
        *("XID_ERROR", "", [0, 79]),
        start=2,
        hostname="upgrade",
        UUID="GPU-upgrade-0",
        DCGM_FI_SYSTEM_DRIVER_VERSION="580.2",
        DCGM_FI_DEV_BOARD_SERIAL="1650",
    ),
    dcgm("XID_ERROR", "rounded", [0, "2.14748e+09", "1.40737e+14", 0]),
    health("dbe", "MEM", OK, ("VOLATILE_DBE_DETECTED", 20, 4), OK),
    health("dbe", "PCIE", ("OK", 0, 10)),
    health("masked", "MEM", OK, *[("ROW_REMAP_FAILURE", 20, 2), ("XID_ERROR", 10, 2)] * 2),
    health("by-number", "ALL", OK, ("UNKNOWN(120)", 20, 2)),
    health("harmless", "POWER", OK, ("CLOCK_THROTTLE_POWER", 10, 5)),
    health("harmless", "MEM", OK, ("XID_ERROR", 10, 5)),
    health("harmless", "NVLINK", OK, ("FABRIC_PROBE_STATE", 20, 3), ("FABRIC_PROBE_STATE", 10, 3), OK),
    health("peer-down", "NVLINK", OK, ("IMEX_UNHEALTHY", 20, 30)),
    health("one-replay", "NVLINK", OK, ("NVLINK_ERROR_CRITICAL", 20, 5)),
    health("no-fabric", "NVLINK", OK, ("FABRIC_PROBE_STATE", 20, 15)),
    health("no-bridge", "NVLINK", ("NVLINK_DOWN", 20, 9), modelName=CARD),
    health("bridge-lost", "NVLINK", OK, ("NVLINK_DOWN", 20, 9), modelName=CARD),
    health("sxm-down", "NVLINK", ("NVLINK_DOWN", 20, 40)),
    boot("sxm-down", 20),
    health("new-failure", "SM", OK, ("UNKNOWN(200)", 20, 5)),
    health("new-warning", "SM", OK, ("SOMETHING_NEW", 10, 4)),
    dcgm("GPU_TEMP", "lost", [60] * 30),
    dcgm("GPU_TEMP", "lost", [60] * 10, gpu=1),
    health("lost", "PCIE", ("OK", 0, 30), gpu=1),
    dcgm("XID_ERRORS", "burst", [0] * 10 + [45] * 20 + [0] * 10),
    exporter("XID_ERRORS_COUNT", "burst", [0] * 10 + [None] * 5 + [0] * 25),
    *[exporter("XID_ERRORS_COUNT", "burst", [1] * 5, start=10, xid=code) for code in ("62", "45")],
    exporter("XID_ERRORS_TOTAL", "burst", [1] * 20, start=10, xid="62"),
    dcgm("XID_ERRORS", "repeat", [0] * 10 + [31] * 30),
    exporter("XID_ERRORS_COUNT", "repeat", [1, 1, 2, 2, 2, 1, 1] + [None] * 13 + [1] * 5, start=10, xid="31"),
    dcgm("NVSWITCH_FATAL_ERRORS", "unread", [0, 12028, 12028, 2147483632]),
    dcgm("PCIE_CORRECTABLE_ERROR_TOTAL", "unread", [0] * 4),
    dcgm("SM_CLOCK", "unread", [1400] * 4),
    *[dcgm("XID_ERRORS", "already", [79] * 40, gpu=gpu) for gpu in (0, 1)],
    dcgm("XID_ERRORS", "already-cleared", [79] * 9 + [0] * 31),
    dcgm("XID_ERRORS", "already-rebooted", [79] * 5),
    boot("already-rebooted", 20),
    dcgm("XID_ERRORS", "already-harmless", [31] * 40),
    dcgm("XID_ERRORS", "already-worn", [64] * 40),
    dcgm("XID_ERRORS", "back-after-boot", [0, 0, 79, 79, 79, *GAP, 79, 79]),
    boot("back-after-boot", 20),
    dcgm("ROW_REMAP_FAILURE", "already-unmapped", [1] * 40),
    dcgm("GPU_RECOVERY_ACTION", "already-asking", [1] * 9 + [0] * 31),
    dcgm("ROW_REMAP_PENDING", "pending", [1] * 40),
    dcgm("ROW_REMAP_FAILURE", "swapped", [1] * 10, pci_bus_id="0000:18:00.0"),
    dcgm("XID_ERRORS", "swapped", [0, 31], start=20, pci_bus_id="0000:18:00.0", UUID="GPU-new"),
    dcgm("GPU_RECOVERY_ACTION", "still-asking", [0, 0] + [2] * 38),
    boot("still-asking", 20),
    dcgm("GPU_RECOVERY_ACTION", "peers", [0, 3, 3, 0, 3, 1, 1, 0]),
    series("gpuledger_agent_driver_ok", [1, 1], Hostname="still-mismatched"),
    series("gpuledger_agent_driver_ok", [0] * 38, start=2, Hostname="still-mismatched", reason="mismatch"),
    boot("still-mismatched", 20),
    dcgm("GPU_TEMP", "gone-after-gap", [60] * 10 + GAP + [60] * 10),
    dcgm("XID_ERRORS", "gone-after-gap", [79] * 10),
]
SAMPLES = [sample for case in CASES for sample in case]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("fleet"))
    site.ingest("metrics", site.write("all.om", openmetrics(SAMPLES)))
    return site


def unfit(fleet, host):
    return in_minutes(
        fleet, "select distinct started_at, ended_at from unfit_spans where host = $host order by all", host
    )


def failures(fleet, host):
    return in_minutes(fleet, "select started_at, family from failures where host = $host", host)


@pytest.mark.parametrize("host", ["ratio", "ratio-full", "percent"])
def test_load_is_read_as_a_ratio_or_as_the_percentage_of_the_same_name(fleet, host):
    assert events(fleet, host) == [("pcie_degraded", 2)]


def test_neither_a_small_ratio_nor_one_percent_is_load(fleet):
    assert events(fleet, "ratio-idle") == events(fleet, "percent-idle") == []


def test_hopper_s_and_blackwell_s_link_errors_warn_and_a_failed_recovery_is_fatal(fleet):
    for number in range(len(NVLINK_FIELDS)):
        assert events(fleet, f"link{number}", "kind, role, occurred_at") == [("nvlink_error", "warning", 2)]
    assert failures(fleet, "link-lost") == [(2, "nvlink")]


def test_a_lifetime_counter_s_return_from_a_dip_is_no_error(fleet):
    assert events(fleet, "dip") == []
    assert events(fleet, "dip-and-more", "occurred_at, details ->> 'growth'") == [(3, "1.0")]
    assert events(fleet, "wiped") == [("ecc_uncorrected", 3)]


def test_a_fault_of_unknown_age_is_in_its_host_s_timeline(fleet):
    (entry,) = fleet.json("host", "already")["timeline"]
    assert entry["what"].startswith("Xid 79, of unknown age")


def test_a_change_of_unit_is_no_reset(fleet):
    assert events(fleet, "units", "occurred_at, message") == [
        (5, "GPU 0: thermal_violation went from 5 to 5.25")
    ]


def test_renamed_labels_continue_the_same_gpu(fleet):
    sql = "select started_at, driver_version, serial from incidents where host = $host"
    assert in_minutes(fleet, sql, "upgrade") == [(3, "580.2", "1650")]
    assert events(fleet, "upgrade", "details ->> 'version'") == [("570.1",), ("580.2",), (None,)]


def test_a_rounded_blank_is_no_xid(fleet):
    assert events(fleet, "rounded") == []


def test_a_health_fault_runs_from_the_last_pass_of_its_watch_to_the_next(fleet):
    columns = "kind, gpu_uuid, not_before, occurred_at, cleared_at"
    assert events(fleet, "dbe", columns) == [("ecc_uncorrected", "GPU-dbe-0", 2, 3, 7)]
    assert unfit(fleet, "dbe") == [(3, 7)]


def test_another_code_on_the_same_watch_neither_clears_nor_repeats_a_fault(fleet):
    assert events(fleet, "masked", "kind, occurred_at, cleared_at") == [("row_remap_failure", 3, None)]


def test_worn_out_memory_needs_a_new_part(fleet):
    found = fleet.tuples("select host from unfit_spans where rule = 'pending_rma' order by host")
    assert [host for (host,) in found] == ["already-unmapped", "already-worn", "masked", "sram", "swapped"]


def test_a_code_that_the_exporter_gives_as_a_number_is_known(fleet):
    assert events(fleet, "by-number", "kind, code") == [("xid", 79)]


def test_codes_that_are_no_fault_of_the_host_keep_it_in(fleet):
    assert events(fleet, "harmless") == events(fleet, "no-bridge") == []
    assert events(fleet, "peer-down", "role") == [("ambiguous",)]
    assert events(fleet, "one-replay", "role") == [("warning",)]
    assert unfit(fleet, "peer-down") == unfit(fleet, "one-replay") == []


def test_a_link_or_fabric_that_stays_down_is_a_fault(fleet):
    assert failures(fleet, "no-fabric") == failures(fleet, "bridge-lost") == [(3, "nvlink")]


def test_a_health_fault_that_outlasts_a_reboot_still_holds_the_host(fleet):
    assert (0, None) in unfit(fleet, "sxm-down")
    assert failures(fleet, "sxm-down") == []


def test_an_unknown_failure_holds_the_host_and_is_not_counted_as_one(fleet):
    assert (unfit(fleet, "new-failure"), failures(fleet, "new-failure")) == ([(3, None)], [])
    assert events(fleet, "new-warning", "role") == [("ambiguous",)]


def test_unknown_codes_and_fault_metrics_are_counted_while_they_are_not_zero(fleet):
    assert fleet.tuples("select subject, wording, records from unrecognised order by all") == [
        ("DCGM health code", "DCGM_FR_SOMETHING_NEW in SM", 4),
        ("DCGM health code", "DCGM_FR_UNKNOWN(200) in SM", 5),
        ("DCGM metric", "DCGM_FI_DEV_NVSWITCH_FATAL_ERRORS", 2),
    ]


def test_a_passing_watch_does_not_hide_a_lost_gpu(fleet):
    assert events(fleet, "lost") == [("gpu_missing", 10)]


def test_the_exporter_s_counts_add_only_what_the_gauge_hides(fleet):
    assert sorted(events(fleet, "burst", "code, occurred_at, cleared_at")) == [(45, 10, 30), (62, 10, 30)]
    assert events(fleet, "repeat", "code, occurred_at") == [(31, 10), (31, 12), (31, 30)]


def test_a_fatal_xid_in_the_first_sample_holds_the_host_until_a_repair_shows(fleet):
    assert unfit(fleet, "already") == [(0, None)]
    assert unfit(fleet, "already-cleared") == [(0, 9)]
    assert unfit(fleet, "already-rebooted") == [(0, 20)]
    assert unfit(fleet, "gone-after-gap") == [(0, 30)]
    assert unfit(fleet, "already-harmless") == []
    assert fleet.tuples("select host from incidents where host like 'already%'") == []


def test_a_flag_in_the_first_sample_holds_the_host_and_is_no_failure(fleet):
    assert unfit(fleet, "already-unmapped") == [(0, None)]
    assert unfit(fleet, "already-asking") == [(0, 9)]
    assert unfit(fleet, "swapped") == [(0, 21)]
    assert fleet.tuples("select host from failures where host like 'already%'") == []
    assert events(fleet, "pending", "role, occurred_at") == [("warning", 0)]


def test_the_gpu_of_a_fault_of_unknown_age_is_the_one_to_repair(fleet):
    step = SimpleNamespace(
        cluster="default", host="already-unmapped", family="gpu_memory", last_fault_at=at(), step="RMA"
    )
    with fleet.open() as ledger:
        assert gpu_to_repair(ledger, step)["gpu_key"] == "GPU-already-unmapped-0"


def test_doctor_does_not_ask_to_date_what_a_first_sample_showed(fleet):
    with fleet.open() as ledger:
        assert unplaced_events(ledger, None) == []


@pytest.mark.parametrize("host", ["still-asking", "still-mismatched"])
def test_a_reboot_does_not_release_a_host_that_still_reports_its_fault(fleet, host):
    assert (2, None) in unfit(fleet, host)


def test_a_job_that_fails_beside_a_fault_of_unknown_age_is_not_its_user_s_either(site):
    flags = {"h1": [1] * 200, "h2": [1] * 5 + [0] * 195, "h3": [0] * 200}
    site.land(*[row for host in flags for row in job(on=host, id=host)], *job(start=0, end=1, id="first"))
    samples = [each for host, values in flags.items() for each in dcgm("GPU_RECOVERY_ACTION", host, values)]
    site.ingest("metrics", site.write("flags.om", openmetrics(samples)), cluster="lab")
    assert site.tuples("select job_id, cause, culprit_host from verdicts order by all") == [
        ("first", "unknown", None),
        ("h1", "unknown", None),
        ("h2", "user", None),
        ("h3", "user", None),
    ]
    assert "recovery action on h1, of unknown age" in site.run("why", "h1").stdout
    assert_as_if_rebuilt(site)


def test_a_request_to_stop_peer_traffic_warns_until_it_becomes_one_for_a_reset(fleet):
    assert events(fleet, "peers", "role, occurred_at") == [("warning", 1), ("warning", 4), ("fatal", 5)]
    assert unfit(fleet, "peers") == [(5, 7)]


def test_the_same_xid_after_a_boot_is_a_new_fault(fleet):
    assert unfit(fleet, "back-after-boot") == [(2, 20), (25, None)]


def test_a_fault_of_unknown_age_shuts_the_gate_and_blames_no_job(site):
    site.ingest(
        "metrics", site.write("h1.om", openmetrics(dcgm("XID_ERRORS", "h1", [79] * 200))), cluster="lab"
    )
    site.land(*job())
    refused = site.run("gate", "h1")
    assert refused.returncode == 3 and "Xid 79" in refused.stdout + refused.stderr
    assert site.tuples("from failures") == site.tuples("from verdicts where cause = 'hardware'") == []
    when = at(minutes=150).isoformat()
    assert (
        site.run("record", "repair", "h1", "--step", "reboot", "--at", when, "--note", "done").returncode == 0
    )
    assert unfit(site, "h1") == [(0, 150)]
    assert_as_if_rebuilt(site)


@pytest.mark.parametrize("order", [1, -1])
def test_updates_equal_a_rebuild(site, monkeypatch, fleet, order):
    spans = [(0, 2), (2, 12), (12, 27), (27, 99)][::order]
    site.ingest("metrics", site.write("hosts.om", openmetrics([case[0] for case in CASES])))
    monkeypatch.setattr(refresh, "derive", None)
    for first, last in spans:
        part = [sample for sample in SAMPLES if first <= (sample[2] - START) / 60 < last]
        site.ingest("metrics", site.write(f"{first}.om", openmetrics(part)))
    assert_as_if_rebuilt(site)
    sql = "select host, rule, started_at, ended_at from unfit_spans order by all"
    assert site.tuples(sql) == fleet.tuples(sql)


def test_only_counters_that_a_cluster_s_gpus_have_are_missed(site):
    site.ingest("metrics", site.write("h100.om", openmetrics(dcgm("GPU_TEMP", "h1", [60] * 3))))
    missed = site.tuples(
        "select metric from metrics_collected where hosts = 0 and metric like 'nvlink%' order by all"
    )
    assert missed == [(f"nvlink_dl_{kind}_errors",) for kind in ("crc", "recovery", "replay")]


def test_each_health_code_gives_a_listed_kind_of_event():
    kinds = {(row["kind"], row["severity"]) for row in rule_rows("event_kinds")}
    assert {(row["kind"], row["severity"]) for row in rule_rows("dcgm_health") if row["kind"]} <= kinds


@pytest.mark.parametrize("name", ["dcgm-counters.csv", "dcgm-4-counters.csv"])
def test_the_counters_files_have_the_exporter_s_form_and_only_what_we_read(name):
    lines = (Path(__file__).parents[2] / "deploy" / name).read_text().splitlines()
    rows = list(
        csv.reader(line.removeprefix("# ") for line in lines if line.startswith(("DCGM_", "# DCGM_")))
    )
    assert all(not line or line.startswith(("#", "DCGM_")) for line in lines)
    assert {len(row) for row in rows} == {3}
    assert {field for field, kind, _ in rows if kind != " label"} <= metrics_by_name().keys()
