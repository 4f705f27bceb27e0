"""The choice between the two kinds of sweep."""

from confshape.data.splits import Splits
from confshape.home import Home
from confshape.store.trial_log import TrialLog
from confshape.sweep.file.definition import Definition
from confshape.sweep.functions.definition import FunctionSweep
from confshape.sweep.functions.workload import FunctionWorkload
from confshape.sweep.networks.borrowing import Borrowed, borrow
from confshape.sweep.networks.definition import NetworkSweep
from confshape.sweep.networks.workload import NetworkWorkload
from confshape.sweep.running import continuation
from confshape.sweep.running.plans import Workload


def borrowed_by(definition: Definition, split_hashes: dict[str, str], home: Home) -> Borrowed:
    if not isinstance(definition, NetworkSweep):
        return Borrowed([], {})
    trial_log = TrialLog.for_sweep(home, definition.spec.name).read()
    return borrow(definition, continuation.settings(definition), split_hashes, home, trial_log)


def workload_for(definition: Definition, splits: Splits, home: Home, borrowed: Borrowed) -> Workload:
    if isinstance(definition, FunctionSweep):
        return FunctionWorkload(definition, splits, home)
    assert isinstance(definition, NetworkSweep)
    return NetworkWorkload(definition, splits, home, borrowed)
