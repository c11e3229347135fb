"""What a cluster's launcher would give its tasks, on loopback."""

import socket


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def slurm_tasks():
    """Return the environment variables of two tasks on one node."""
    job = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
    job |= {"SLURM_JOB_NAME": "zoo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return [job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]
