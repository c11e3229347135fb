"""Processes for DDP. Lightning would rerun the caller's whole command for each rank; here each runs a small worker."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed as distributed
from lightning.pytorch.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment

from zoo.errors import ZooError
from zoo.parallel import cores
from zoo.training.failures import RESUME_ADVICE, explained

Result = TypeVar("Result")


def launcher() -> ClusterEnvironment | None:
    """Return torchrun's or SLURM's environment, where one of them started several copies of this command."""
    if TorchElasticEnvironment.detect():
        cluster: ClusterEnvironment = TorchElasticEnvironment()
    elif "SLURMD_NODENAME" in os.environ and "SLURM_STEP_ID" not in os.environ:
        return None  # A batch script has the job's task count too, but only srun starts the tasks.
    elif SLURMEnvironment.detect():
        try:
            cluster = SLURMEnvironment(auto_requeue=False)
        except RuntimeError as error:
            raise ZooError(f"{error} Give srun --nodes and --ntasks-per-node, with a task for each GPU.") from error
    else:
        return None
    return cluster if cluster.world_size() > 1 else None


def shape(cluster: ClusterEnvironment) -> dict[str, int]:
    """Return the Trainer's `devices` and `num_nodes` for the processes that were started."""
    if isinstance(cluster, SLURMEnvironment):
        nodes = int(os.environ.get("SLURM_NNODES", 1))
    else:
        nodes = cluster.world_size() // int(os.environ["LOCAL_WORLD_SIZE"])
    return {"devices": cluster.world_size() // nodes, "num_nodes": nodes}


def on_first_rank(cluster: ClusterEnvironment, on_gpus: bool, work: Callable[[], Result]) -> Result | None:
    """Do `work` on rank 0 while the others wait, and then get None. Its ZooError is raised on all."""
    if not distributed.is_initialized():
        os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
        backend = "nccl" if on_gpus else "gloo"
        distributed.init_process_group(backend, rank=cluster.global_rank(), world_size=cluster.world_size())
    # Embedding a large store outlasts the usual timeout.
    waiting: Any = distributed.new_group(backend="gloo", timeout=timedelta(days=2))
    failure: list[Any] = [None]
    result = None
    if cluster.global_rank() == 0:
        try:
            result = work()
        except (ZooError, OSError) as error:
            failure = [str(error)]
    with explained():
        distributed.broadcast_object_list(failure, group=waiting)
    if failure[0]:
        raise ZooError(failure[0])
    return result


def run_ranks(run: Path, count: int) -> None:
    """Run `count` workers on this machine. If one fails, all stop; they also stop if this process is killed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"OMP_NUM_THREADS": str(max(1, cores() // count))}
    shared |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    shared |= os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(count)}
    workers: dict[Connection, subprocess.Popen] = {}
    try:
        for rank in range(count):
            ours, theirs = Pipe()
            with theirs:
                workers[ours] = subprocess.Popen(
                    [sys.executable, "-P", "-m", "zoo.training.worker", run],
                    stdin=theirs.fileno(),
                    env=shared | {"LOCAL_RANK": str(rank), "RANK": str(rank), "NODE_RANK": "0"},
                )
        _watch(workers)
    finally:
        for worker in workers.values():
            worker.kill()
        for line, worker in workers.items():
            worker.wait()
            line.close()


def _watch(workers: dict[Connection, subprocess.Popen]) -> None:
    """Wait until all have succeeded, or raise the first failure."""
    running = dict(enumerate(workers))
    while running:
        time.sleep(0.05)
        for rank, line in list(running.items()):
            status = workers[line].poll()
            with suppress(EOFError):
                if line.poll():
                    raise line.recv()
            if status:
                raise ZooError(f"Rank {rank} ended with status {status}. {RESUME_ADVICE}")
            if status == 0:
                del running[rank]
