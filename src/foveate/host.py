"""What this process may use of its machine."""

import os


def usable_cores() -> int:
    """Those that this process may run on: under SLURM, its job's and not the node's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
