"""Queues a study: one array over its trials, and a job that sums them up however they end."""

from collections.abc import Sequence
from itertools import groupby

from asc_dist.cluster.slurm import commands as slurm
from asc_dist.cluster.slurm.profile import Profile
from asc_dist.cluster.slurm.records import JobRecord, Queue, one_at_a_time
from asc_dist.cluster.slurm.submit import SbatchCall, Submission, describe_calls, how_to_follow
from asc_dist.errors import UserError
from asc_dist.runs.study import SETTLED, Study
from asc_dist.system.locks import check_locks

ROUNDS, FEWEST_AT_ONCE = 4, 4  # trials that all start together can't learn from each other


class StudySubmitter(Submission):
    """What is still to be queued for a study of that many trials."""

    def __init__(self, study: Study, trials: int, profile: Profile) -> None:
        super().__init__(study.path.absolute(), profile)
        self.study, self.count = study, trials
        self._survey()

    def _survey(self) -> None:
        queue, trials = Queue(), [self.study.trial(number) for number in range(1, self.count + 1)]
        self.under_way = {trial: job for trial in trials if (job := queue.active(trial.job_file))}
        self.trials = [trial for trial in trials if trial not in self.under_way and trial.state not in SETTLED]
        self.summary = queue.active(self.study.job_file)

    def describe(self) -> list[str]:
        calls = [(self._array(), []), (self._summary(), ["--dependency=afterany:TRIALS"])]
        return describe_calls(calls) if self.trials else ["No trial is left to queue."]

    def try_out(self) -> None:
        check_locks(self.folder, across_nodes=True)
        if self.trials:
            if self.count >= (most := slurm.largest_array()):
                raise UserError(f"This cluster's arrays end at {most - 1:,} (MaxArraySize). Ask for fewer --trials.")
            self._array().try_out()
            self._summary().try_out()

    def send(self) -> list[str]:
        """Queue everything or nothing. Returns a line about each job, and none if the study has ended."""
        with one_at_a_time([self.study]):
            self._survey()  # another command may have come first
            lines = [f"{len(self.under_way)} trial(s) are already queued or running."] if self.under_way else []
            if self.trials or (self.under_way and not self.summary):
                with self.all_or_nothing():
                    lines += self._send()
        return lines and [*lines, how_to_follow([self.study.path])]

    def _send(self) -> list[str]:
        lines, arrays = [], {job.id.partition("_")[0] for job in self.under_way.values()}
        if self.trials:
            call = self._array()
            arrays.add(array := self.sbatch(call))
            for trial in self.trials:
                log = self.folder / f"trial-{trial.number}.log"
                JobRecord(f"{array}_{trial.number}", call.name, str(log)).write(trial.job_file)
            lines.append(f"Job {array}: {len(self.trials)} trial(s)")
        call = self._summary()
        job = self.sbatch(call, [f"--dependency=afterany:{':'.join(sorted(arrays))}"])
        if self.summary:
            slurm.call("scancel", self.summary.id)
        JobRecord(job, call.name, str(call.log), waits_for=sorted(arrays)).write(self.study.job_file)
        return [*lines, f"Job {job}: summary"]

    def _array(self) -> SbatchCall:
        most = max(FEWEST_AT_ONCE, self.count // ROUNDS)
        indices, at_once = _spans([trial.number for trial in self.trials]), min(self.profile.at_once or most, most)
        return self.training_array("trial", indices, at_once, [str(self.study.path.absolute())])

    def _summary(self) -> SbatchCall:
        resources = self.profile.inherited_by(self.profile.gather)
        return self.call("summary", "summary", "summary.log", resources, [], [str(self.study.path.absolute())])


def _spans(numbers: Sequence[int]) -> str:
    """As in 2-2,5-9."""
    groups = ([number for _, number in group] for _, group in groupby(enumerate(numbers), lambda at: at[1] - at[0]))
    return ",".join(f"{group[0]}-{group[-1]}" for group in groups)
