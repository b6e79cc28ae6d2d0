"""On a real cluster. All in one file, so that one cluster serves them however the tests are shared out."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from asc_dist.cluster.slurm import commands as slurm
from asc_dist.runs.folder import Run
from asc_dist.runs.study import Study
from tests.cluster.tools import ROOT, assert_same_weights, attempts, listening, mark, processes_of, ranks_of, wait_for

pytestmark = pytest.mark.slurm
GATHERING = {"queued", "running", "done"}  # the gather job has outlived what happened to its folds
LOCAL = (ROOT / "slurm" / "local.toml").read_text()
# Importing torch takes seconds, and folds compute what features they lack. Tests with their own `setup` keep that job.
LOCAL += 'setup = ["[[ $SLURM_JOB_NAME != features-* ]] || exit 0"]\n'


def three_free_ports():
    for first in range(20000 + os.getpid() % 3000 * 3, 32000, 3):
        with suppress(OSError), ExitStack() as held:
            for port in range(first, first + 3):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
    raise AssertionError("no ports are free")


@pytest.fixture(scope="module")
def daemons():
    with tempfile.TemporaryDirectory(dir="/tmp") as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PORT", str(three_free_ports()))
        script = ["bash", ROOT / "slurm" / "loopback.sh"]
        started = subprocess.run([*script, "start", home], capture_output=True, text=True)
        if started.returncode == 77:
            pytest.skip(f"no private SLURM cluster: {started.stderr.strip()}")
        assert started.returncode == 0, started.stderr
        try:
            patch.setenv("SLURM_CONF", f"{home}/slurm.conf")
            found = [psutil.Process(int(path.read_text())) for path in Path(home).glob("*.pid")]
            yield found
        finally:
            subprocess.run([*script, "stop", home], check=True)
        assert len(found) == 4 and not any(d.is_running() and d.status() != psutil.STATUS_ZOMBIE for d in found)


@pytest.fixture(autouse=True)
def _empty_queue(daemons, tmp_path):
    yield
    slurm.call("scancel", f"--user={os.getuid()}")
    wait_for(idle)
    for log in sorted(tmp_path.rglob("*.log")):  # pytest shows these if the test has failed
        print(f"--- {log.name}\n{log.read_text()}")


@pytest.fixture
def submit(command, toy):
    """`asc-dist cv` with local.toml and any further lines of the profile."""

    def send(*arguments, folds=(), profile="", recipe="lcnn", fails=False):
        own = {line.split()[0] for line in profile.splitlines()}
        kept = [line for line in LOCAL.splitlines() if line.partition(" ")[0] not in own]
        Path("profile.toml").write_text("\n".join([*kept, profile]))
        chosen = [f"--fold={number}" for number in folds]
        result = command("cv", recipe, *toy, *chosen, "--slurm", "profile.toml", *arguments)
        assert bool(result.returncode) == fails, result.stderr
        return result

    return send


def jobs():
    return slurm.jobs_of(os.getuid())


def idle():
    return not any(job.active for job in jobs().values())


def training(fold, attempt=1):
    wait_for(lambda: len(attempts(fold)) >= attempt or idle())
    assert len(attempts(fold)) == attempt


def finishing(*folds):
    wait_for(lambda: all(fold.finished for fold in folds) or idle())


def warn(job):
    """As SLURM does before the time limit."""
    slurm.call("scancel", "--batch", "--signal=USR1", job)


def test_four_folds_and_their_gather_job_finish_once_as_submitted(submit, run, status, command, toy, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    recipe = Path("lcnn.toml")
    recipe.write_text('extends = "lcnn"\n[train]\nseed = 7\n')
    earlier = set(jobs())
    submit(recipe=recipe, profile='setup = ["until [ -e go ]; do sleep 0.1; done"]')
    queued = set(jobs())
    assert {row["state"] for row in status(run).values()} == {"queued"}
    assert "4 fold(s) are already queued" in submit(recipe=recipe).stdout
    assert "SLURM job" in command("train", recipe, *toy).stderr
    launched = subprocess.run([sys.executable, "-m", "asc_dist.train", recipe, *toy], capture_output=True, text=True)
    assert launched.returncode == 1 and "SLURM job" in launched.stderr
    recipe.write_text('extends = "lcnn"\n[train]\nseed = 8\n')
    assert "train.seed = 7 (now 8)" in submit(recipe=recipe, fails=True).stderr
    Path("go").touch()
    wait_for(idle)

    rows = status(run)
    assert len(rows) == 5 and {row["state"] for row in rows.values()} == {"done"}
    assert {fold.recipe().train.seed for fold in run.folds()} == {7} and (run.ensemble / "predictions.csv").exists()
    assert [job.state for job in jobs().values() if job.id not in earlier] == ["COMPLETED"] * 6
    assert [log.read_text().count("1 x 1 CPU thread") for log in run.path.rglob("train-*.log")] == [1] * 4
    recipe.write_text('extends = "lcnn"\n[train]\nseed = 7\n')
    assert "is finished" in submit(recipe=recipe).stdout
    assert set(jobs()) <= queued


def test_warned_twice_or_terminated_a_fold_ends_with_the_same_weights(submit, run, status, uninterrupted):
    sibling, terminated, warned = map(run.fold, (1, 2, 3))  # the last task has the whole array's job number
    slow = [mark(fold, "slow") for fold in (terminated, warned)]
    submit(folds=[1, 2, 3])
    ids = [status(run)[f"fold {number}"]["job"] for number in (1, 2, 3)]
    training(terminated)
    training(warned)
    assert sibling.finished
    slurm.call("scancel", "--full", "--signal=TERM", ids[1])
    warn(ids[2])
    wait_for(lambda: status(run)["fold 3"]["state"] == "requeued")
    training(terminated, 2)
    slow[0].unlink()
    training(warned, 2)
    row = wait_for(lambda: (row := status(run)["fold 3"])["seconds_left"] and row)
    assert (row["state"], row["note"]) == ("running", "requeued 1x") and 0 < row["progress"] < 1
    warn(ids[2])
    wait_for(lambda: jobs()[ids[2]].restarts == 2)
    slow[1].unlink()
    finishing(terminated, warned)

    assert [jobs()[id].restarts for id in ids] == [0, 1, 2]
    assert [len(attempts(fold)) for fold in (sibling, terminated, warned)] == [1, 2, 3]
    for fold in (terminated, warned):
        assert_same_weights(fold, uninterrupted(fold.number))
    assert status(run)["ensemble"]["state"] in GATHERING


def test_preempted_folds_save_and_come_back_whether_slurm_requeues_or_ends_them(submit, run, status, uninterrupted):
    folds = {"main": run.fold(1), "spot": Run(run.path.with_name("spot")).fold(1)}
    slow = [mark(fold, "slow") for fold in folds.values()]
    for partition, fold in folds.items():
        submit("--out", fold.run.path, folds=[1], profile=f'partition = "{partition}"')
    for fold in folds.values():
        training(fold)
    slurm.call("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: not any(fold.live for fold in folds.values()))
    for path in slow:
        path.unlink()
    finishing(*folds.values())
    for fold in folds.values():
        assert len(attempts(fold)) == 2
        assert_same_weights(fold, uninterrupted(1))
        assert status(fold.run)["ensemble"]["state"] in GATHERING


def test_a_failed_fold_hangs_nothing_is_explained_and_alone_runs_again(submit, run, status, command):
    fault = mark(run.fold(2), "fail")
    submit(folds=[1, 2])
    wait_for(idle)
    rows, shown = status(run), command("status").stdout
    assert [row["state"] for row in rows.values()] == ["done", "failed", "not started"] and not run.ensemble.exists()
    assert "RuntimeError: the tape ran out" in shown and rows["fold 2"]["log"] in shown
    assert "the tape ran out" in Path(rows["fold 2"]["log"]).read_text()

    fault.unlink()
    finished_at = (run.fold(1).path / "metrics.json").stat().st_mtime_ns
    assert ": 1 fold(s)" in submit(folds=[1, 2]).stdout
    wait_for(idle)
    assert {row["state"] for row in status(run).values()} == {"done"}
    assert (run.fold(1).path / "metrics.json").stat().st_mtime_ns == finished_at


def test_two_nodes_train_together_and_resume_after_a_warning_and_a_dead_rank(submit, run, status, daemons):
    fold = run.fold(1)
    slow = mark(fold, "slow")
    submit(folds=[1], profile="nodes = 2")
    training(fold)
    ranks = ranks_of(fold)
    assert {ranks[rank].environ()["SLURMD_NODENAME"] for rank in "01"} == {"node1", "node2"}
    assert listening([*daemons, *processes_of(fold)]) == {"127.0.0.1"}
    warn(status(run)["fold 1"]["job"])
    training(fold, 2)
    ranks_of(fold)["1"].kill()
    wait_for(idle, 60)  # a collective that waited for it would take half an hour
    assert not processes_of(fold)
    row = status(run)["fold 1"]
    assert row["state"] == "failed" and "killed by signal 9" in row["error"][-1]

    slow.unlink()
    submit(folds=[1], profile="nodes = 2")
    wait_for(lambda: status(run)["ensemble"]["state"] != "queued")  # it starts only if both nodes have ended well
    assert {line["world_size"] for line in fold.log()} == {2} and fold.log()[-1]["resumed_from_step"] > 0
    assert fold.finished and status(run)["ensemble"]["state"] in GATHERING


def test_cancel_ends_one_runs_jobs_for_good_and_requeues_have_a_cap(submit, run, status, command):
    other = Run(run.path.with_name("other"))
    for fold in (run.fold(1), run.fold(2), other.fold(1)):
        mark(fold, "slow")
    submit(folds=[1, 2, 3])  # two at once, so the third waits
    submit("--out", other.path, folds=[1], profile="requeues = 0")
    for fold in (run.fold(1), run.fold(2), other.fold(1)):
        training(fold)
    ids = [row["job"] for row in status(run).values()]
    slurm.call("scontrol", "hold", ids[2])
    slurm.call("scancel", ids[1])
    wait_for(lambda: not jobs()[ids[1]].active)
    assert command("cancel", run.path).returncode == 0
    assert [row["state"] for row in status(run).values()][:3] == ["cancelled"] * 3
    assert run.fold(1).checkpoint.exists() and run.fold(2).checkpoint.exists()
    assert [row["state"] for row in status(other).values()] == ["running", "queued"]

    warn(status(other)["fold 1"]["job"])
    wait_for(idle)
    assert "cap of 0 requeue(s)" in status(other)["fold 1"]["error"][0] and other.fold(1).checkpoint.exists()
    assert not any(job.restarts for id, job in jobs().items() if id in ids)


def test_ensembles_share_a_members_job_and_cancelling_one_leaves_it_to_the_other(submit, run, status, command):
    Path("wide.toml").write_text('extends = "lcnn"\n[train]\nseed = 5\n')
    Path("both.toml").write_text('[ensemble]\nmembers = ["lcnn", "wide.toml"]\n')
    for recipe in ("lcnn", "both.toml"):
        assert ": 2 fold(s)" in submit("--seeds=2", recipe=recipe, folds=[1], profile='options = ["--hold"]').stdout
    assert command("cancel", "runs/both").stdout.count("left alone") == 2
    assert status(Run(Path("runs/wide/seed6")))["fold 1"]["state"] == "cancelled"
    assert [row["state"] for row in status(run.seeds()[1]).values()] == ["queued", "queued"]
    command("cancel", run.path)
    assert idle()  # the feature jobs too


def test_the_scripts_work_with_plain_sbatch(run, toy, status, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")

    def sbatch(option, script, *arguments):
        options = ["--parsable", f"--output={tmp_path / script}.log", "--kill-on-invalid-dep=yes", option]
        return slurm.call("sbatch", *options, str(ROOT / "slurm" / f"{script}.sbatch"), *arguments).strip()

    array = sbatch("--array=2", "train", "lcnn", *toy)
    sbatch(f"--dependency=afterok:{array}", "gather", "runs/lcnn")
    wait_for(idle)
    assert {name: row["state"] for name, row in status(run).items()} == {"fold 2": "done", "ensemble": "done"}


def test_unrelated_tasks_in_one_folder_are_refused(run, toy):
    train = [sys.executable, "-m", "asc_dist", "train", "lcnn", *toy]
    result = subprocess.run(["srun", "--ntasks=2", *train], capture_output=True, text=True, timeout=180)
    assert result.returncode and "know nothing of each other" in result.stderr and not run.fold(1).log()


def test_a_failed_set_up_line_shows_in_status(submit, run, status, command, toy):
    for job in ("fold 1", "ensemble"):
        submit(folds=[1], profile='setup = ["no-module load cuda"]')
        wait_for(idle)
        row = status(run)[job]
        assert row["state"] == "failed" and "no-module: command not found" in row["error"][-1]
        assert command("train", "lcnn", *toy).returncode == 0


@pytest.mark.parametrize(
    ("profile", "arguments", "message"),
    [
        ('partition = "nowhere"', [], "nvalid partition"),
        ("gpus = 8\ncpus = 8", [], "Nothing was queued"),
        ('memory = "9T"', [], "Nothing was queued"),
        ('[gather]\npartition = "nowhere"', [], "nvalid partition"),
        ('options = ["--no-such-option"]', [], "no-such-option"),
        ("nodes = 2\nprocesses = 2\ncpus = 2", [], "too few for batch norm"),
        ("setup = []", ["--set", "model.name=nowhere:Net"], "can't be imported"),
        ("", ["--set", "model.start_from=runs/none"], "no finished model"),
    ],
)
def test_a_bad_request_fails_before_anything_is_queued_or_written(submit, profile, arguments, message):
    before = set(jobs())
    assert message in submit(*arguments, profile=profile, fails=True).stderr
    # SLURM keeps a record of a request that it has refused.
    assert {job.state for id, job in jobs().items() if id not in before} <= {"FAILED"} and not Path("runs").exists()


def test_drained_nodes_refuse_no_job_that_slurm_would_queue(submit, run, status):
    slurm.call("scontrol", "update", "nodename=node[1-2]", "state=drain", "reason=maintenance")
    try:
        submit(folds=[1])
        assert {row["state"] for row in status(run).values()} == {"queued"}
        assert sum(job.active for job in jobs().values()) == 3
        assert "Nothing was queued" in submit("--out=other", profile="gpus = 8\ncpus = 8", fails=True).stderr
    finally:
        slurm.call("scancel", f"--user={os.getuid()}")
        slurm.call("scontrol", "update", "nodename=node[1-2]", "state=resume")


def test_a_copy_of_a_run_neither_holds_nor_cancels_the_originals_jobs(submit, run, status, command):
    submit(folds=[1], profile='options = ["--hold"]')
    copy = Run(Path(shutil.copytree(run.path, "runs/copy")))
    assert "Nothing is queued" in command("cancel", copy.path).stdout
    assert status(copy)["fold 1"]["state"] == "not started"
    assert {row["state"] for row in status(run).values()} == {"queued"}


def test_a_busy_controller_ends_no_chain_of_requeues_and_a_ban_on_them_is_explained(submit, run, status):
    """The job has a stand-in GPU too, which the loopback cluster tells it not to use."""
    Path("bin").mkdir()
    Path("bin/squeue").write_text(
        "#!/bin/sh\nif mkdir timed-out; then echo 'error: Socket timed out on send/recv operation' >&2; "
        f'exit 1; fi\nexec {shutil.which("squeue")} "$@"\n'
    )
    Path("bin/squeue").chmod(0o755)
    fold = run.fold(1)
    mark(fold, "slow")
    submit(folds=[1], profile='gpus = 1\nsetup = ["[[ $SLURM_JOB_NAME != features-* ]] || exit 0", "PATH=bin:$PATH"]')
    training(fold)
    warn(job := status(run)["fold 1"]["job"])
    training(fold, 2)
    assert Path("timed-out").exists()
    slurm.call("scontrol", "update", f"jobid={job}", "requeue=0")
    warn(job)
    wait_for(idle)
    assert "work is saved, but this cluster won't requeue" in status(run)["fold 1"]["error"][0]
    assert fold.checkpoint.exists()


def test_doctor_passes_on_two_nodes_and_names_a_broken_set_up_line(command):
    Path("two.toml").write_text(f"{LOCAL}nodes = 2\n")
    result = command("doctor", "--slurm", "two.toml")
    assert result.returncode == 0 and "right over 2 x" in result.stdout and "keeps out" in result.stdout, result.stdout
    Path("bad.toml").write_text('setup = ["no-module load cuda"]')
    result = command("doctor", "--slurm", "bad.toml")
    assert result.returncode == 1 and "no-module: command not found" in result.stdout
    assert sorted(path.name for path in Path().iterdir()) == ["bad.toml", "two.toml"]


def test_a_study_survives_cancelling_a_killed_trial_and_a_requeue(command, toy, status):
    study = Study(Path.cwd() / "study")
    Path("profile.toml").write_text(LOCAL.replace('setup = ["', 'setup = ["until [ -e go ]; do sleep 0.1; done", "'))
    here = ["tune", "lcnn", *toy, "--out", study.path, "--try", "train.learning_rate=0.003,0.001"]
    queued = [*here, "--slurm", "profile.toml"]
    assert "2 trial(s)" in command(*queued).stdout and "already queued" in command(*queued).stdout
    assert "SLURM job" in command(*here).stderr
    command("cancel", study.path)
    wait_for(idle)
    assert [row["state"] for row in status(study).values()] == ["cancelled"] * 3

    killed, warned = (study.trial(number).run.fold(1) for number in (1, 2))
    slow = [mark(fold, "slow") for fold in (killed, warned)]
    Path("go").touch()
    command(*queued)
    training(killed)
    training(warned)
    ranks_of(killed)[None].kill()
    warn(job := status(study)["trial 2"]["job"])
    wait_for(lambda: jobs()[job].restarts == 1)
    for path in slow:
        path.unlink()
    wait_for(idle)
    assert [row["state"] for row in status(study).values()] == ["failed", "done", "done"]
    assert len(attempts(warned)) == 2 and "trial 2" in study.best_file.read_text()
    assert "2 done" in command(*here).stdout and "2 done" in command(*queued).stdout
