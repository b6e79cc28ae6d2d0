"""The command that checks a machine or a cluster, and what its job runs."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from asc_dist.errors import UserError
from asc_dist.system.console import out as stdout
from asc_dist.system.console import say


def doctor(
    gpus: Annotated[
        int | None, Option(min=0, metavar="N", help="Require and try N GPUs.", show_default="all that are here")
    ] = None,
    slurm: Annotated[str | None, Option(metavar="PROFILE", help="Check in a job of this profile, and wait.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where your runs will be kept.")] = Path("runs"),
) -> None:
    """Check that training would work here, in about two minutes. Paste the output into any bug report."""
    from asc_dist.cluster.slurm.profile import load_profile
    from asc_dist.workflows.doctor import examine

    profile = load_profile(slurm) if slurm is not None else None
    if profile and gpus not in (None, profile.gpus):
        raise UserError(f"--gpus is {gpus}, and the profile asks for {profile.gpus} on each node. Leave --gpus out.")
    failed = 0
    for finding in examine(out.expanduser(), gpus, profile):
        failed += not finding.passed
        line = f"{'ok' if finding.passed else 'FAIL':<5}{finding.check:<15}{finding.text}".replace("\n", f"\n{'':20}")
        stdout.print(line, style=None if finding.passed else "bold red", soft_wrap=True)
    say(f"{failed} check(s) failed." if failed else "Training would work.")
    raise Exit(bool(failed))


def in_job(scratch: Path, gpus: int = 0, processes: int = 1, rendezvous: str | None = None) -> None:
    """Start the checks of `doctor` on each of this job's nodes."""
    from asc_dist.cluster.slurm.task import on_every_node

    command = [sys.executable, "-m", "asc_dist", "job", "doctor-node", str(scratch), f"--gpus={gpus}"]
    raise Exit(subprocess.call(on_every_node(command, processes, rendezvous)))


def on_node(
    scratch: Path, gpus: int = 0, processes: int = 1, nodes: int = 1, address: str = "127.0.0.1", port: int = 0
) -> None:
    """Be one machine's part in those checks."""
    from asc_dist.cluster.launch import Nodes
    from asc_dist.workflows.doctor_node import examine_node

    examine_node(scratch, gpus, processes, Nodes.of_job(nodes, address, port))
