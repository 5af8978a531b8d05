"""Made-up output of the GPU tools, in the forms that they print."""
# ruff: noqa: E501

import json

RULE = "+---------------------------+------------------------------------------------+\n"
MODEL = "NVIDIA H100 80GB HBM3"


def diag(*rows, ids=None):
    """Each row is a name and a text, which is cut every 45 characters as dcgmi cuts it."""
    rows = (("GPU Device IDs Detected", ",".join(["2330"] * ids)), *rows) if ids else rows
    lines = [
        f"| {'' if start else name:<25} | {text[start : start + 45]:<46} |\n"
        for name, text in rows
        for start in range(0, len(text), 45)
    ]
    head = f"{RULE}| {'Diagnostic':<25} | {'Result':<46} |\n{RULE.replace('-', '=')}"
    section = "|-----  Deployment  --------+------------------------------------------------|\n"
    return f"Successfully ran diagnostic for group.\n{head}{section}{''.join(lines)}{RULE}"


def diag_json(tests, root="DCGM GPU Diagnostic", indent="\t"):
    listed = [{"name": name, **test} for name, test in tests.items()]
    content = {root: {"test_categories": [{"category": "Hardware", "tests": listed}]}}
    text = json.dumps(content, indent=indent, separators=(",", " : "))
    return text.replace(" : {\n", " : \n\t{\n") + "\n"


def health(status, *lines, gpu=3):
    rows = [("Overall Health", status)]
    if lines:
        rows += [("GPU", ""), (f"-> {gpu}", status), ("   -> Errors", ""), ("      -> Memory system", status)]
    body = "".join(f"| {name:<25} | {text:<56} |\n" for name, text in rows + [("", each) for each in lines])
    rule = f"+{'-' * 27}+{'-' * 58}+\n"
    return f"{rule}| {'Health Monitor Report':<84} |\n{rule.replace('-', '=')}{body}{rule}"


def health_json(status, *lines):
    system = {"Memory system": {"overflow": lines, "value": status}}
    gpus = {"GPU": {"children": {"3": {"children": {"Errors": {"children": system}}, "value": status}}}}
    body = {**(gpus if lines else {}), "Overall Health": {"value": status}}
    return json.dumps({"body": body, "header": ["Health Monitor Report"]}, indent="\t") + "\n"


def nccl(hosts=("gpu01",), wrong="0", gpus=8, summary=None, column="#wrong"):
    ranks = "".join(
        f"#  Rank {rank:2} Group  0 Pid   4711 on {hosts[rank // gpus]:>10} device {rank % gpus:2} [0x1b] {MODEL}\n"
        for rank in range(gpus * len(hosts))
    )
    return f"""\
# nThread 1 nGpus {gpus} minBytes 8 maxBytes 8589934592 step: 2(factor) warmup iters: 5 iters: 20 validation: 1
#
# Using devices
{ranks}#
#       size         count      type   redop    root     time   algbw   busbw {column}     time   algbw   busbw {column}
     1048576        262144     float     sum      -1    41.20   25.45   44.54 {wrong:>6}    40.90   25.64   44.87 {wrong:>6}
  8589934592    2147483648     float     sum      -1    31402  273.55  478.71 {wrong:>6}    31390  273.65  478.89 {wrong:>6}
# Out of bounds values : {summary or ("4 FAILED" if wrong.isdecimal() and int(wrong) else "0 OK")}
# Avg bus bandwidth    : 261.75
#
"""


def burn(work="900 (51000 Gflop/s)", errors="0 ", verdict="OK", said="", models=(MODEL, MODEL)):
    """Two GPUs for a minute. The arguments are of the second."""
    listed = "".join(f"GPU {index}: {model} (UUID: GPU-aa0{index})\n" for index, model in enumerate(models))
    return (
        f"Using compare file: compare.ptx\nBurning for 60 seconds.\n{listed}"
        "Initialized device 0 with 81008 MB of memory (80400 MB available, using 72360 MB of it), using FLOATS\n"
        f"{said}\r90.0%  proc'd: 800 (52000 Gflop/s) - {work}   errors: 0 - {errors}  temps: 61 C - 63 C \n"
        "\tSummary at:   Mon Mar  2 01:00:00 UTC 2026\n\n"
        f"\r100.0%  proc'd: 900 (52000 Gflop/s) - {work}   errors: 0 - 0   temps: 61 C - 63 C \n"
        "Killing processes with SIGTERM (soft kill)\n\nKilling processes with SIGKILL (force kill)\ndone\n\n"
        f"Tested 2 GPUs:\n\tGPU 0: OK\n\tGPU 1: {verdict}\n"
    )


_READINGS = {"failed": "No", "pending": "No", "volatile": 0, "busy": 0, "generation": 5, "width": 16}
_READINGS |= {"thermal": "Not Active", "action": "None"}
_READINGS |= {"state": "Completed", "status": "Success", "summary": "Healthy"}
_GPU_AS_TEXT = """\
GPU 00000000:1{index}:00.0
    Product Name                          : NVIDIA H100 80GB HBM3
    GPU UUID                              : GPU-aa0{index}
    GPU Recovery Action                   : {action}
    Fabric
        State                             : {state}
        Status                            : {status}
        Health
            Summary                       : {summary}
    PCI
        GPU Link Info
            PCIe Generation
                Max                       : 5
                Current                   : {generation}
            Link Width
                Max                       : 16x
                Current                   : {width}x
    Clocks Event Reasons
        SW Power Cap                      : Active
        SW Thermal Slowdown               : {thermal}
    Utilization
        GPU                               : {busy} %
    ECC Mode
        Pending                           : Enabled
    ECC Errors
        Volatile
            DRAM Uncorrectable            : {volatile}
        Aggregate
            DRAM Uncorrectable            : 7
    Remapped Rows
        Uncorrectable Error               : 2
        Pending                           : {pending}
        Remapping Failure Occurred        : {failed}

"""
_GPU_AS_XML = """\
<gpu id="00000000:1{index}:00.0">
<product_name>NVIDIA H100 80GB HBM3</product_name><uuid>GPU-aa0{index}</uuid>
<gpu_recovery_action>{action}</gpu_recovery_action>
<fabric><state>{state}</state><status>{status}</status><health><summary>{summary}</summary></health></fabric>
<pci><pcie_gen><max_link_gen>5</max_link_gen><current_link_gen>{generation}</current_link_gen></pcie_gen>
<link_widths><max_link_width>16x</max_link_width><current_link_width>{width}x</current_link_width></link_widths></pci>
<clocks_event_reasons><clocks_event_reason_sw_power_cap>Active</clocks_event_reason_sw_power_cap>
<clocks_event_reason_sw_thermal_slowdown>{thermal}</clocks_event_reason_sw_thermal_slowdown></clocks_event_reasons>
<utilization><gpu_util>{busy} %</gpu_util></utilization>
<ecc_errors><volatile><dram_uncorrectable>{volatile}</dram_uncorrectable></volatile>
<aggregate><dram_uncorrectable>7</dram_uncorrectable></aggregate></ecc_errors>
<remapped_rows><remapped_row_pending>{pending}</remapped_row_pending>
<remapped_row_failure>{failed}</remapped_row_failure></remapped_rows>
</gpu>
"""


def smi(*gpus, is_xml=False, attached=None):
    """Each GPU is a dict of the readings in which it differs from a healthy, idle one."""
    form, stamp = _GPU_AS_XML if is_xml else _GPU_AS_TEXT, "Mon Mar  2 01:00:00 2026"
    body = "".join(form.format(index=index, **_READINGS | own) for index, own in enumerate(gpus))
    count = attached or len(gpus)
    if is_xml:
        head = f"<timestamp>{stamp}</timestamp>\n<attached_gpus>{count}</attached_gpus>\n"
        return f'<?xml version="1.0" ?>\n<nvidia_smi_log>\n{head}{body}</nvidia_smi_log>\n'
    return f"\n==============NVSMI LOG==============\n\nTimestamp    : {stamp}\n\nAttached GPUs    : {count}\n{body}"


def labelled(label, text):
    return "".join(f"{label}: {line}\n" for line in text.removesuffix("\n").split("\n"))
