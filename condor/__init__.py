"""Where tasks run: in this process, on Dask workers or as HTCondor jobs. Knows no physics."""

from briki.condor.choice import Cluster
from briki.condor.local import available_cores
from briki.condor.pool import Pool

__all__ = ["Cluster", "Pool", "available_cores"]
