"""Maps a sweep's name to a handle on a local or a remote sweep."""

from rich.console import Console

from confshape.home import Home
from confshape.store.trial_log import TrialLog
from confshape.sweep.remote.addresses import Destination, parse_jobs_address, require_jobs_address
from confshape.sweep.remote.cluster import ClusterSweep
from confshape.sweep.remote.local import LocalSweep


def create_cluster_handle(name: str, address: str | None, home: Home, console: Console) -> ClusterSweep:
    """Return the sweep `name` at `address`, else where `home` submitted it, else at `$RAY_ADDRESS`."""
    if not address and (destination := Destination.load(TrialLog.for_sweep(home, name))):
        address = destination.address
    return ClusterSweep(name, require_jobs_address(address), home, console)


def resolve_sweep_handle(
    name: str, address: str | None, home: Home, console: Console
) -> ClusterSweep | LocalSweep:
    """Return the sweep `name` on its cluster, unless it runs in `home` or was never submitted."""
    trial_log = TrialLog.for_sweep(home, name).read()
    runs_locally = trial_log.exists and trial_log.state == "running" and not trial_log.is_copy
    was_submitted = Destination.load(trial_log) or (not trial_log.exists and parse_jobs_address(None))
    if address or (was_submitted and not runs_locally):
        return create_cluster_handle(name, address, home, console)
    return LocalSweep(TrialLog.read_existing(home, name), console)
