"""Checks that training would work on this machine, or in a job of a SLURM profile."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from rich.filesize import decimal

from asc_dist.cluster.slurm import commands as slurm
from asc_dist.cluster.slurm.profile import Profile, seconds
from asc_dist.cluster.slurm.submit import SbatchCall, script_text
from asc_dist.errors import UserError, first_line
from asc_dist.system.console import progress, say
from asc_dist.system.disk import require_space
from asc_dist.system.files import nearest_folder, tail, write_bytes
from asc_dist.system.locks import check_locks

LEAST_BYTES, JOB_MINUTES = 1 << 30, 15


class Finding(NamedTuple):
    check: str
    passed: bool
    text: str  # what was found or, after a failure, its cause and its fix


def attempt(check: str, work: Callable[[], str]) -> Finding:
    try:
        return Finding(check, True, work())
    except (UserError, OSError) as error:
        return Finding(check, False, str(error))
    except Exception as error:
        return Finding(check, False, f"{type(error).__name__}: {first_line(error)}. Report this output as a bug.")


def examine(folder: Path, gpus: int | None = None, profile: Profile | None = None) -> Iterator[Finding]:
    """`folder` is where runs will be kept. Without `gpus` or a profile, every GPU here is tried, or else the CPU."""
    folder = nearest_folder(folder)
    files = [attempt("locks", lambda: _locks(folder, profile is not None)), attempt("disk", lambda: _disk(folder))]
    yield from files
    if all(finding.passed for finding in files):
        with TemporaryDirectory(prefix=".doctor-", dir=folder) as name:
            scratch = Path(name)
            ending = attempt("job", lambda: _as_job(scratch, profile)) if profile else _here(scratch, gpus)
            yield from _findings_in(scratch)
            yield from [ending] if profile or not ending.passed else []


def leave(scratch: Path, name: str, findings: list[Finding]) -> None:
    """For `examine` to read, which may be on another machine."""
    write_bytes(scratch / f"{name}.json", json.dumps(findings).encode())


def _findings_in(scratch: Path) -> list[Finding]:
    return [Finding(*finding) for path in sorted(scratch.glob("*.json")) for finding in json.loads(path.read_bytes())]


def _locks(folder: Path, across_nodes: bool) -> str:
    check_locks(folder, across_nodes=across_nodes)
    return f"they work in {folder}"


def _disk(folder: Path) -> str:
    require_space(folder, LEAST_BYTES, "keep runs elsewhere")
    return f"{decimal(shutil.disk_usage(folder).free)} free; DCASE2020's copy and features take 34 GB"


def _here(scratch: Path, gpus: int | None) -> Finding:
    from asc_dist.cluster.launch import Nodes
    from asc_dist.workflows.doctor_node import examine_node

    def run() -> str:
        with progress("Trying a few training steps"):
            examine_node(scratch, gpus, None, Nodes())
        if not any(finding.check == "speed" or not finding.passed for finding in _findings_in(scratch)):
            raise UserError("The checks were stopped before their end. Run them again.")
        return "ended well"

    return attempt("processes", run)


def _as_job(scratch: Path, profile: Profile) -> str:
    """With a fold's resources, for a few minutes."""
    minutes = min(JOB_MINUTES, seconds(profile.time) // 60) if profile.time else JOB_MINUTES
    options = [f"--nodes={profile.nodes}", *profile.model_copy(update={"time": str(minutes)}).sbatch_options()]
    arguments = [str(scratch), f"--gpus={profile.gpus}", *profile.launch_arguments()]
    text, log = script_text("doctor.sbatch", profile), scratch / "doctor.log"
    call = SbatchCall(f"doctor-{secrets.token_hex(3)}", scratch / "doctor.sbatch", text, log, options, arguments)
    for resources in (profile, profile.for_cache(taggers=False), profile.inherited_by(profile.gather)):
        replace(call, options=resources.sbatch_options()).try_out()
    number = call.submit()
    say(f"Waiting for job {number}. Ctrl-C cancels it.")
    try:
        with progress("Waiting"):
            for _ in slurm.backing_off(float("inf")):
                if not (job := slurm.jobs_of(os.getuid()).get(number)) or not job.active:
                    break
    except BaseException:
        with suppress(UserError):
            slurm.call("scancel", number)
        raise
    if not log.exists():
        raise UserError(f"Job {number} left no log in {scratch.parent}. Work in a folder that the nodes share.")
    if (job and job.state != "COMPLETED") or not _findings_in(scratch):
        state = job.state.lower() if job else "ended"
        raise UserError("\n".join([f"Job {number}: {state}. Check the profile. Its last lines:", *tail(log)[-6:]]))
    return f"{number} ran on {profile.nodes} node(s), and the profile's other requests are accepted"
