"""The trials of a network sweep, as plans for the driver."""

from functools import cached_property, partial
from itertools import islice

from confshape.data.splits import Splits
from confshape.execution.tasks import DatasetRef
from confshape.home import Home
from confshape.store.documents import DocumentStore
from confshape.store.result_store import ResultStore
from confshape.sweep.file.space import Point
from confshape.sweep.networks.assembly import PostProcessor
from confshape.sweep.networks.borrowing import Borrowed
from confshape.sweep.networks.definition import NetworkSweep
from confshape.sweep.networks.jobs import Planner, jobs_of, merge
from confshape.sweep.networks.learner import NetworkLearner
from confshape.sweep.running.plans import TrialPlan


class NetworkWorkload:
    """The `Workload` of a sweep that trains networks."""

    job_module = PostProcessor.__module__

    def __init__(self, definition: NetworkSweep, splits: Splits, home: Home, borrowed: Borrowed) -> None:
        self._definition = definition
        self._borrowed = borrowed
        self._documents = DocumentStore(home)
        self.store = ResultStore.for_splits(home, splits)
        self.data: DatasetRef = splits.sets
        self._planner = Planner(splits, definition.spec.seed, borrowed.teachers)
        self._post_processor = PostProcessor(definition, splits, self.store.predicted_splits)

    @cached_property
    def learner(self) -> NetworkLearner:
        teachers = self._borrowed.teacher_weights(self.store)
        return NetworkLearner(self.store.predicted_splits, teachers, self._definition.spec.checkpoint_every)

    def plan_trial(self, point: Point) -> TrialPlan:
        configuration = self._definition.configure(point)
        repeats = range(self._definition.spec.repeats)
        own_pools = [self._planner.pool(configuration, repeat) for repeat in repeats]
        pools = [merge(own_pools[repeat], self._borrowed.pool(configuration, repeat)) for repeat in repeats]
        # A recipe is ranked by its first set, so trials that differ only in `sets` get the same decision.
        ranked_tasks = jobs_of(dict(islice(pool.items(), 1)) for pool in own_pools)
        output_kind = configuration.training.reading
        return TrialPlan(
            parameters=configuration.parameters,
            tasks=jobs_of(pools),
            ranked_tasks=ranked_tasks,
            post_processing=self._post_processor.create_job(
                configuration, pools, self.store, self._documents
            ),
            evaluate_rung=partial(self._post_processor.evaluate_rung, self.store, ranked_tasks, output_kind),
        )
