"""Trains one fold on several processes through torch's elastic launcher, and turns how they end into one message."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from torch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError, ProcessFailure, get_error_handler
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from asc_dist.cluster import exit_status
from asc_dist.engine import hardware
from asc_dist.engine.checks import check_recipe
from asc_dist.errors import Stopped, UserError
from asc_dist.runs.folder import FoldFolder
from asc_dist.system.console import say
from asc_dist.system.cpus import granted_cpus
from asc_dist.system.guard import guarding
from asc_dist.system.signals import handling

Failures = dict[int, ProcessFailure]  # by rank
REFUSAL = f"{UserError.__name__}: "  # how the launcher words one


@dataclass(frozen=True)
class Nodes:
    """The machines that share the fold, this one's place among them, and where the first one listens."""

    count: int = 1
    rank: int = 0
    address: str = "127.0.0.1"
    port: int = 0  # any that is free

    @classmethod
    def of_job(cls, count: int, address: str, port: int) -> "Nodes":
        return cls(count, int(os.environ["SLURM_PROCID"]) if count > 1 else 0, address, port)


def launch(fold: FoldFolder, processes: int, nodes: Nodes) -> None:
    """`processes` is for each machine."""
    if nodes.count == 1 and (processes == 1 or fold.finished):  # another node may see another folder
        from asc_dist.engine.fold import train_planned

        train_planned(fold)
        return
    if 0 < (gpus := hardware.training_gpus()) < processes:
        raise UserError(f"{processes} processes need a GPU each, and there are {gpus}. Use fewer processes.")
    check_recipe(fold.recipe(), processes * nodes.count, on_gpus=gpus > 0)
    if nodes.rank == 0:
        say(f"Starting {processes * nodes.count} processes.")
    with guarding(fold.path) as guard:
        failures = run_processes(["-m", __name__, str(fold.path.absolute())], processes, nodes, fold.stop_file.touch)
        guard.check()
    if fold.finished and not any(isinstance(each.message, dict) for each in failures.values()):
        return
    if cause := cause_of(failures):
        if any(is_silent(each) for each in failures.values()):
            fold.error_file.unlink(missing_ok=True)  # it holds only another process's lost connection
            fold.record_error(f"{cause}\n")
        raise UserError(cause)
    if failures and nodes.count > 1:  # the other nodes would wait for this one, unless it fails and srun ends them
        sys.exit(exit_status.TERMINATED)
    if nodes.rank == 0:
        saved = (
            f"is saved at step {log[-1]['step']:,}"
            if (log := fold.log()) and not failures
            else "keeps its last checkpoint"
        )
        raise Stopped(f"{fold.path} {saved}. Run the same command to continue.")


def is_silent(failure: ProcessFailure) -> bool:
    """Whether it died without a word, as under SIGKILL."""
    return not isinstance(failure.message, dict) and not exit_status.is_orderly(failure.exitcode)


def cause_of(failures: Failures) -> str:
    """When one process fails, the others lose their connection or are terminated. Name the cause, not those."""
    in_order = sorted(failures.values(), key=lambda each: each.timestamp)
    errors: list[Any] = [each.message for each in in_order if isinstance(each.message, dict)]
    causes = [error["message"].removeprefix(REFUSAL) for error in errors if error["message"].startswith(REFUSAL)]
    causes += [exit_status.explain(f"Process {rank}", f.exitcode) for rank, f in failures.items() if is_silent(f)]
    causes += [f"A process crashed.\n{error['extraInfo']['py_callstack'].rstrip()}" for error in errors]
    return causes[0] if causes else ""


def run_processes(arguments: list[str], processes: int, nodes: Nodes, on_signal: Callable[[], object]) -> Failures:
    """Run Python with these arguments in each of this machine's processes. Returns those that did not end well."""
    from accelerate.utils import patch_environment

    threads = os.environ.get("OMP_NUM_THREADS") or max(1, granted_cpus() // processes)
    # The launcher takes over the other signals and passes them on, but doesn't give them back. USR1 would kill it.
    taken = (signal.SIGUSR1, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    with (
        TemporaryDirectory(prefix="asc-dist-") as scratch,
        _rendezvous(nodes) as endpoint,
        _quiet(),
        handling(lambda *_: on_signal(), taken),
        patch_environment(omp_num_threads=threads),
    ):
        config = LaunchConfig(
            min_nodes=nodes.count,
            max_nodes=nodes.count,
            nproc_per_node=processes,
            logs_specs=DefaultLogsSpecs(scratch),
            run_id="asc-dist",
            rdzv_backend="static",
            rdzv_endpoint=endpoint,
            rdzv_configs={"rank": nodes.rank},
            max_restarts=0,
        )
        try:
            elastic_launch(config, sys.executable)("-u", *arguments)
        except ChildFailedError as error:
            return error.failures
        except SignalException:
            pass
    return {}


def as_launched(work: Callable[[], object]) -> int:
    """The exit status of one process of `run_processes`. Any error goes to the launcher, and not to the terminal."""
    try:
        work()
    except (Stopped, KeyboardInterrupt):
        pass
    except Exception as error:
        get_error_handler().record_exception(UserError(error) if isinstance(error, UserError | OSError) else error)
        return 1
    return 0


@contextmanager
def _rendezvous(nodes: Nodes) -> Iterator[str]:
    """Yield `address:port`. torchrun would listen on every interface, but it shares a store that is already there."""
    from accelerate.utils import patch_environment
    from torch.distributed import TCPStore

    if not nodes.address.startswith("127."):
        with patch_environment(gloo_socket_ifname=os.environ.get("GLOO_SOCKET_IFNAME") or _interface_to(nodes)):
            yield f"{nodes.address}:{nodes.port}"
        return
    port, store, loopback = nodes.port, None, socket.if_indextoname(1)
    if nodes.rank == 0:
        listener = socket.create_server((nodes.address, port))
        port = listener.getsockname()[1]
        store = TCPStore(nodes.address, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())
    with patch_environment(gloo_socket_ifname=loopback, nccl_socket_ifname=loopback):
        yield f"{nodes.address}:{port}"
    del store


def _interface_to(nodes: Nodes) -> str:
    """The one that reaches the first node. Gloo would go by the host's name, which often means loopback."""
    family, kind, _, _, address = socket.getaddrinfo(nodes.address, nodes.port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # it sends nothing
        own = probe.getsockname()[0]
    return next((name for name, links in psutil.net_if_addrs().items() if own in (a.address for a in links)), "")


@contextmanager
def _quiet() -> Iterator[None]:
    """torchrun logs a traceback and a line for each process whenever it stops them."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


if __name__ == "__main__":
    from asc_dist.engine.fold import train_planned

    sys.exit(as_launched(lambda: train_planned(FoldFolder(Path(sys.argv[1])))))
