"""`dcgmi health -c`. DCGM fails healthy GPUs for some things, so its words are judged too."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpuledger.ingest.sources.gpu_tools.dcgm_diag import ROW, is_unbridged, links_down, sign_of
from gpuledger.ingest.sources.gpu_tools.findings import CUT, Check, Findings, Sign
from gpuledger.models.rules.dcgm_health import rules_of_message

NAME = "dcgmi health"
OPENING = r"\|? *Health Monitor Report"
CONTENT = r"\|(?: *Group \d+ *\|)? *Overall Health *[|:]|Error: (?:Health watches not|Unable to check health)"
_STATUSES = ("Healthy", "Warning", "Failure")


@dataclass
class _Incident:
    gpu: str | None
    system: str
    status: str
    text: str = ""


def parse(text: str) -> Findings:
    if error := re.match(r"\s*(Error: .*)", text):
        return Findings(doubts=[f"it could not run ({error[1].strip()})"])
    rows = [(name.strip(" ->"), value.strip()) for name, value in ROW.findall(text)]
    return judge(rows, is_whole=bool(re.search(r"\|\s*\+-[-+]*\+\s*(?![\s|])", text.partition("Overall")[2])))


def judge(rows: Iterable[tuple[str, str]], *, is_whole: bool) -> Findings:
    """The checks and signs in the rows of the report's tree."""
    overall, incidents = _incidents(rows)
    findings = Findings(doubts=[] if is_whole else [CUT])
    is_decided = is_whole and overall in _STATUSES
    for each in incidents:
        said = f"{each.system}: {each.text.strip()}".strip(" :")
        rules = rules_of_message(each.text, "fail" if each.status == "Failure" else "warn")
        findings.signs += [sign for rule in rules if (sign := sign_of(rule, said, with_warnings=True))]
        has_lost_links = links_down(each.text) and not is_unbridged(each.text)
        fatal = [rule for rule in rules if rule.role == "fatal"]
        is_sure = any(not rule.must_last for rule in fatal) or has_lost_links
        if each.status == "Failure" and (is_sure or not rules):
            findings.checks.append(Check("dcgmi.health", "failed", said or None, gpu=each.gpu))
        elif fatal or not rules:
            findings.signs.append(
                Sign("gpu_health", f"DCGM says: {said or each.status}", severity="nonfatal")
            )
            is_decided &= each.status != "Failure"
        is_decided &= all(rule.role != "set_up" for rule in rules)
        if each.text and not rules:
            findings.unknown.append(each.text.strip())
    if is_decided and not findings.checks:
        findings.checks.append(Check("dcgmi.health", "passed"))
    return findings


def _incidents(rows: Iterable[tuple[str, str]]) -> tuple[str | None, list[_Incident]]:
    """The overall status, and the deepest rows that are not healthy."""
    overall, group, gpu = None, "GPU", None
    incidents: list[_Incident] = []
    for name, value in rows:
        entity = re.fullmatch(r"(?:GPU(?: ID)?:? *)?(\d+)", name)
        if "Overall Health" in name + value:
            overall = value.rpartition(" ")[2]
        elif entity and value in _STATUSES:
            gpu = entity[1] if group == "GPU" else None
            incidents.append(_Incident(gpu, "", value))
        elif name and value in _STATUSES:
            if incidents and not incidents[-1].system and not incidents[-1].text:
                incidents.pop()
            incidents.append(_Incident(gpu, name, value))
        elif not value and name not in ("", "Errors"):
            group = name
        elif incidents and value:
            incidents[-1].text += f" {value}"
    if not incidents and overall in _STATUSES:
        incidents.append(_Incident(None, "", overall or ""))
    return overall, [each for each in incidents if each.status != "Healthy"]
