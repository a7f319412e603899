"""Dask clients, and running tasks on them. Knows no physics."""

from briki.condor.local import available_cores, local_client
from briki.condor.tasks import run_tasks

__all__ = ["available_cores", "local_client", "run_tasks"]
