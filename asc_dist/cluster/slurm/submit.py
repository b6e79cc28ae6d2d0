"""Queues a plan: one job for the features, one array over its folds, and a gather job for each run."""

import os
import re
import secrets
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from asc_dist.cluster.slurm import commands as slurm
from asc_dist.cluster.slurm.profile import Profile, Resources
from asc_dist.cluster.slurm.records import JobRecord, Queue, forget, gather_file, one_at_a_time, write_tasks
from asc_dist.data.copy import Copy
from asc_dist.engine.checks import check_recipe
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.errors import UserError
from asc_dist.recipe.schema import Recipe
from asc_dist.runs.folder import FoldFolder, Run
from asc_dist.runs.plan import Plan
from asc_dist.system.files import shipped, write_bytes
from asc_dist.system.locks import check_locks

SET_UP = "# Set-up lines, such as `module load`, go here."
MOST_NAMED = 3  # more runs than this are followed by their parent folder


@dataclass(frozen=True)
class SbatchCall:
    """One call of sbatch."""

    name: str
    script: Path
    text: str
    log: Path  # %a in its name stands for the task's index
    options: list[str]
    arguments: list[str]

    def words(self, waiting: Sequence[str] = ()) -> list[str]:
        output = Path(str(self.log.parent).replace("%", "%%"), self.log.name)
        return [
            f"--job-name={self.name}",
            f"--output={output}",
            *waiting,
            *self.options,
            str(self.script),
            *self.arguments,
        ]

    def try_out(self) -> None:
        try:
            slurm.try_out(self.options, self.text)
        except UserError as error:
            hint = "Check the profile against `sinfo`." if slurm.installed() else ""
            raise UserError(f"Nothing was queued. {str(error).rstrip('.')}. {hint}".strip()) from None

    def submit(self, waiting: Sequence[str] = ()) -> str:
        write_bytes(self.script, self.text.encode())
        return slurm.submit(*self.words(waiting))


def script_text(name: str, profile: Profile) -> str:
    """A shipped script, with the profile's set-up lines and interpreter."""
    start, _, rest = (shipped("slurm") / name).read_text().partition(SET_UP)
    python = shlex.quote(os.path.expanduser(profile.python or sys.executable))  # noqa: PTH111 - keeps "./"
    return start + "\n".join(profile.setup) + rest.replace("exec asc-dist", f"exec {python} -m asc_dist")


def check_before_queueing(recipe: Recipe, copy: Copy, numbers: list[int], profile: Profile) -> None:
    """What would otherwise fail only after hours in the queue."""
    model, same_environment = recipe.model, not (profile.python or profile.setup)
    check_recipe(recipe, profile.nodes * profile.per_node, on_gpus=profile.gpus > 0, imports=same_environment)
    has_budget = recipe.budget.model_dump(exclude_none=True)
    if model.tagger or model.start_from or model.backbone or recipe.train.teacher or has_budget:
        from asc_dist.engine.earlier_models import check_pretrained  # the only check that needs torch

        check_pretrained(recipe, copy, numbers)


class Submission:
    """The jobs of one command. Their names share a token, and their scripts and logs a folder."""

    def __init__(self, home: Path, profile: Profile, *, hidden: bool = False) -> None:
        self.profile, self.token = profile, secrets.token_hex(3)
        self.folder = home / f"{'.' * hidden}slurm-jobs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{self.token}"
        self._queued: list[str] = []
        if re.search(r"[\\\n]", str(self.folder)):
            raise UserError(f"SLURM can't write logs to a path with a backslash or a line break: {home}. Change --out.")

    def call(
        self, kind: str, title: str, log: str, resources: Resources, options: list[str], arguments: list[str]
    ) -> SbatchCall:
        script = f"{kind}.sbatch"
        text = script_text(script, self.profile)
        options = [*options, *resources.sbatch_options()]
        return SbatchCall(f"{title}-{self.token}", self.folder / script, text, self.folder / log, options, arguments)

    def sbatch(self, call: SbatchCall, waiting: Sequence[str] = ()) -> str:
        self._queued.append(call.submit(waiting))
        return self._queued[-1]

    @contextmanager
    def all_or_nothing(self, folds: Sequence[FoldFolder] = ()) -> Iterator[None]:
        """After an error, cancels what `sbatch` has queued, and then frees the folds of those jobs."""
        try:
            yield
        except BaseException:
            with suppress(UserError):
                if self._queued:
                    slurm.call("scancel", *reversed(self._queued))
                for fold in folds:
                    forget(fold)
            raise

    def training_array(self, kind: str, indices: str, at_once: int | None, arguments: list[str]) -> SbatchCall:
        profile = self.profile
        options = [f"--array={indices}{f'%{at_once}' if at_once else ''}", f"--nodes={profile.nodes}"]
        options.append(f"--signal=B:USR1@{profile.warning_seconds}")
        arguments = [*arguments, f"--requeues={profile.requeues}", *profile.launch_arguments()]
        title = re.sub(r"[^A-Za-z0-9_.-]", "_", self.folder.parent.parent.name)[:32]
        return self.call(kind, title, f"{kind}-%a.log", profile, options, arguments)


def describe_calls(calls: Sequence[tuple[SbatchCall, list[str]]]) -> list[str]:
    """The scripts, then the commands. Each call comes with the options that make it wait."""
    scripts = {call.script: call.text for call, _ in calls}
    parts = [f"# {path}\n{text}" for path, text in scripts.items()]
    return parts + [shlex.join(["sbatch", "--parsable", *call.words(waiting)]) for call, waiting in calls]


def how_to_follow(paths: Sequence[Path]) -> str:
    named = [os.path.commonpath(paths)] if len(paths) > MOST_NAMED else map(str, paths)
    return f"Follow it with: {shlex.join(['asc-dist', 'status', *named])}"


class Submitter(Submission):
    """What is still to be queued for a plan."""

    def __init__(self, plan: Plan, profile: Profile) -> None:
        self.plan, self.gathers = plan, plan.gathers
        home = Path(os.path.commonpath([run.path.absolute() for run in plan.gathers]))
        # Beside several runs it is hidden, or `asc-dist report runs/*` would take it for one of them.
        super().__init__(home, profile, hidden=all(run.path.absolute() != home for run in plan.gathers))
        self._survey()
        for request in plan.requests:
            if numbers := [fold.number for fold in self.folds if fold.run == request.run]:
                check_before_queueing(request.recipe, plan.copy, numbers, profile)

    def _survey(self) -> None:
        self.queue = Queue()
        unfinished = self.plan.unfinished()
        self.under_way = [
            fold for fold in unfinished if fold.path.is_dir() and (self.queue.active(fold.job_file) or fold.live)
        ]
        self.folds = [fold for fold in unfinished if fold not in self.under_way]

    def describe(self) -> list[str]:
        """The commands that `send` would run, and their scripts."""
        calls = [(self._cache(), []), (self._array(), ["--dependency=afterany:CACHE_JOB"])] if self.folds else []
        calls += [(self._gather(run), _after(["ITS_FOLDS"] if self.folds else [])) for run in self.gathers]
        return describe_calls(calls)

    def send(self) -> list[str]:
        """Queue everything or nothing. Returns a line about each job."""
        check_locks(self.folder, across_nodes=True)
        if self.folds:
            if len(self.folds) > (most := slurm.largest_array()):
                raise UserError(
                    f"This needs an array of {len(self.folds):,} tasks, and the cluster allows {most:,} "
                    "(MaxArraySize). Submit fewer recipes, seeds or folds at a time."
                )
            self._cache().try_out()
            self._array().try_out()
        if self.gathers:
            self._gather(self.gathers[0]).try_out()
        for request in self.plan.requests:
            request.run.path.mkdir(parents=True, exist_ok=True)
        with one_at_a_time(request.run for request in self.plan.requests):
            self._survey()  # another command may have come first
            before = {run: run.info() for run in self.gathers if run.exists}
            self.plan.write()
            with self.all_or_nothing(self.folds):
                lines = self._send_folds()
                lines += [self._send_gather(run, changed=before.get(run) != run.info()) for run in self.gathers]
        if self.under_way:
            lines.insert(0, f"{len(self.under_way)} fold(s) are already queued or running.")
        return [*lines, how_to_follow([run.path for run in self.plan.named])]

    def _send_folds(self) -> list[str]:
        if not self.folds:
            return []
        for fold in self.folds:
            forget(fold)
        write_tasks(self.folder / "tasks.json", self.folds)
        cache, call = self.sbatch(self._cache()), self._array()
        # Not afterok: without the cache job a fold computes its own features, or fails with its own reason.
        array = self.sbatch(call, [f"--dependency=afterany:{cache}"])
        for index, fold in enumerate(self.folds):
            log = self.folder / f"train-{index}.log"
            JobRecord(f"{array}_{index}", call.name, str(log), waits_for=[cache]).write(fold.job_file)
        return [f"Job {cache}: features", f"Job {array}: {len(self.folds)} fold(s)"]

    def _send_gather(self, run: Run, *, changed: bool) -> str:
        if not changed and not gather_file(run).exists() and ensemble_folder.finished(run.ensemble):
            return f"{run.ensemble} is finished."
        unfinished = [fold for fold in run.member_folds() if not fold.finished]
        records = [JobRecord.read(f.job_file) if f in self.folds else self.queue.active(f.job_file) for f in unfinished]
        if waiting := [fold for fold, record in zip(unfinished, records) if not record and not fold.finished]:
            return f"No gather job for {run.path}, because {waiting[0].path} is unfinished and has no job."
        tasks = [record.id for record in records if record]
        earlier = self.queue.active(gather_file(run))
        if earlier and not changed and set(tasks) <= set(earlier.waits_for):
            return f"Job {earlier.id} is already there to gather {run.path}."
        call = self._gather(run)
        job = self.sbatch(call, _after(tasks))
        if earlier:
            slurm.call("scancel", earlier.id)
        JobRecord(job, call.name, str(call.log), waits_for=tasks).write(gather_file(run))
        return f"Job {job}: gather {run.path}"

    def _cache(self) -> SbatchCall:
        recipes = self.plan.recipes()
        resources = self.profile.for_cache(taggers=any(recipes[fold].has_cached_network for fold in self.folds))
        return self.call("cache", "features", "cache.log", resources, [], self._tasks())

    def _array(self) -> SbatchCall:
        return self.training_array("train", f"0-{len(self.folds) - 1}", self.profile.at_once, self._tasks())

    def _gather(self, run: Run) -> SbatchCall:
        resources, log = self.profile.inherited_by(self.profile.gather), f"gather-{self.gathers.index(run)}.log"
        return self.call("gather", "gather", log, resources, [], [str(run.path.absolute())])

    def _tasks(self) -> list[str]:
        return [f"--tasks={self.folder / 'tasks.json'}"]


def _after(tasks: Sequence[str]) -> list[str]:
    """Without the second option, a gather job would wait for ever for a fold that has failed."""
    return [f"--dependency=afterok:{':'.join(tasks)}", "--kill-on-invalid-dep=yes"] if tasks else []
