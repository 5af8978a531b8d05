"""The node package's command line. It has the options of `gpuledger`, whose Typer needs a newer Python."""

import os
import pkgutil
import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from gpuledger.models.errors import Refusal


def parser(version: str) -> ArgumentParser:
    root = ArgumentParser(prog="gpuledger-node", description="gpuledger's commands for a GPU host.")
    root.add_argument("--version", action="version", version=f"gpuledger-node {version}")
    command = partial(root.add_subparsers(dest="command", required=True).add_parser, allow_abbrev=False)
    agent = command("agent", help="Report this host's GPU health from NVML.").add_argument
    agent("--address", default="127.0.0.1", help="Where to listen. There is no login.")
    agent("--port", type=int, default=9400, help="The port to serve on.")
    agent("--output", type=Path, metavar="FILE", help="Append samples here instead; - for stdout.")
    agent("--once", action="store_true", help="Poll once, to --output or stdout.")
    agent("--every", default="30s", metavar="DURATION", help="The time between polls.")
    agent("--deadline", default="20s", metavar="DURATION", help="A longer poll means a hung driver.")
    agent("--probes", type=Path, metavar="FILE", help="Also report the latest results in this file.")
    agent("--only-probes", action="store_true", help="Report nothing else, beside dcgm-exporter.")
    probe = command("probe", help="Test idle GPUs. Exits 0 passed, 3 failed, 1 could not test.").add_argument
    probe("--level", choices=["passive", "compute", "full"], default="compute", help="How much to test.")
    probe("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the probe out.")
    probe("--output", type=Path, metavar="FILE", help="Append the results here instead of stdout.")
    probe("--every", metavar="DURATION", help="Repeat, and report the exposure window.")
    probe("--once", action="store_true", help="With --every, probe only once.")
    probe("--deadline", default="60s", metavar="DURATION", help="A longer check has hung.")
    probe("--gpus", type=int, metavar="N", help="Fail if the host has fewer.")
    for option in (agent, probe):
        option("--host", help="This host's name; else NODE_NAME, else its own.")
    command("gate", help="Check hosts against a ledger's status file, as gpuledger-gate does.")
    return root


def main(version: str) -> None:
    if sys.argv[1:2] == ["gate"]:
        script = pkgutil.get_data(__package__, "gate.sh")
        assert script
        # Slurm's prologs and epilogs have no PATH.
        path = {"PATH": os.pathsep.join(filter(None, (os.environ.get("PATH"), os.defpath)))}
        os.execvpe("sh", ["sh", "-c", script.decode(), "gpuledger-gate", *sys.argv[2:]], os.environ | path)
    from gpuledger.app.node.commands import run_agent, run_probe

    options = vars(parser(version).parse_args())
    notify = partial(print, file=sys.stderr, flush=True)
    try:
        if options.pop("command") == "probe":
            sys.exit(run_probe(notify, **options))
        run_agent(notify, **options)
    except Refusal as refusal:
        sys.exit(f"gpuledger-node: {refusal}")
    except KeyboardInterrupt:
        sys.exit(130)
