"""The definition of a sweep that trains networks."""

from functools import cached_property
from itertools import islice, product
from typing import Any

from confshape.data.builtin import BUILTIN
from confshape.data.splits import split_name
from confshape.data.splitting.drawing import share_to_certify
from confshape.errors import suggest
from confshape.home import digest
from confshape.methods.limits import Limit
from confshape.results.formatting import too_little_data
from confshape.results.metrics import Goal, rate_parts
from confshape.sweep.file.definition import Definition
from confshape.sweep.file.schema import Fault, validate
from confshape.sweep.file.source import Place, dotted
from confshape.sweep.file.space import ROOT, Point, Space
from confshape.sweep.file.spec import Metric
from confshape.sweep.networks.configuration import Configuration, Resolver
from confshape.sweep.networks.deciding import needed_for
from confshape.sweep.networks.matrices import Matrices, class_index
from confshape.sweep.networks.parameters import MODELS, Parameters
from confshape.sweep.running.halving import Halving

# Parameters that can be sound alone and wrong together.
_INTERACTING = (
    *("model", "network", "widths", "objective", "teacher"),
    *("sets", "selection", "max_weights", "decision", "offsets", "costs"),
)
_MAX_COMBINATIONS = 2000
_ERROR, _LOSS = Goal("validation/error", "minimize"), Goal("validation/loss", "minimize")


class NetworkSweep(Definition):
    def check(self) -> None:
        if self.spec.data is None:
            raise Fault(("data",), "this key is required.")
        if not self.spec.held_out and self.spec.limits:
            raise Fault(
                ("data", "validation"), "limits are fitted and certified on held-out data; set it above 0."
            )
        if not self.spec.held_out and self.spec.method == "bayes":
            raise Fault(("data", "validation"), "a bayes search learns from validation data; set it above 0.")
        super().check()
        _ = self.limits, self.probes

    @cached_property
    def space(self) -> Space:
        return Space.read(
            self.spec.parameters or {}, lambda tree: validate(Parameters, tree, ROOT).model_dump()
        )

    @cached_property
    def resolver(self) -> Resolver:
        spec, matrices = self.spec, Matrices(self.outline.labels, self.folder)
        return Resolver(self.outline, bool(spec.limits), bool(spec.pool), matrices, self.code)

    def configure(self, point: Point) -> Configuration:
        return self.resolver.resolve(self.space.fill(point))

    def parameters(self, point: Point) -> dict[str, Any]:
        return self.configure(point).parameters

    def get_file_hashes(self) -> dict[str, str]:
        matrices = {path: digest(rows.tolist()) for path, rows in self.resolver.matrices.files.items()}
        return matrices | {name: code.digest for name, code in self._code.items()}

    def files(self) -> list[str]:
        return list(self.resolver.matrices.files)

    @cached_property
    def probes(self) -> list[Configuration]:
        """Configurations that between them hold every value, and the combinations that can clash."""
        space = self.space
        values = {dotted(place): dimension.extremes() for place, dimension in space.dimensions.items()}
        points = [space.enabling(name) | {name: value} for name in values for value in values[name]]
        names = [name for name in values if name.split(".")[0] in _INTERACTING]
        combinations = islice(product(*(values[name] for name in names)), _MAX_COMBINATIONS)
        points += [dict(zip(names, combination, strict=True)) for combination in combinations]
        return [self.configure(point) for point in points]

    @cached_property
    def halving(self) -> Halving | None:
        given = self.spec.early_terminate
        if given is None:
            return None
        if not self.spec.held_out or self.goals not in (
            [_ERROR],
            [_LOSS],
            [Goal("validation/accuracy", "maximize")],
        ):
            cause = (
                "it follows the learning curves, so the sweep must aim at the best validation error or loss."
            )
            raise Fault(("early_terminate",), cause)
        if self.spec.limits and not all(each.follows_limits for each in self.probes):
            cause = "it cannot see which trials will meet the limits, unless `decision` is fitted to them."
            raise Fault(("early_terminate",), cause)
        by = (_LOSS, _ERROR) if self.goals == [_LOSS] else (_ERROR, _LOSS)
        # A pair's error says nothing beside a ten-class one.
        return Halving(given.min_epochs, given.eta, by, lambda trial: MODELS[trial.parameters["model"]])

    @cached_property
    def limits(self) -> list[Limit]:
        limits: list[Limit] = []
        for index, given in enumerate(self.spec.limits):
            actual, predicted = (
                None if name is None else class_index(self.outline.labels, name, ("limits", index, key))
                for key, name in (("actual", given.actual), ("predicted", given.predicted))
            )
            if any((limit.actual, limit.predicted) == (actual, predicted) for limit in limits):
                raise Fault(("limits", index), "these errors already have a limit; keep one.")
            limits.append(Limit(actual, predicted, given.max))
        return limits

    def notes(self) -> list[str]:
        used = {key for configuration in self.probes for key in configuration.parameters}
        idle = [key for key, value in self.space.tree.items() if key not in used and value is not None]
        notes = super().notes()
        notes += [f"`{key}` has no effect with the other parameters of this sweep." for key in idle]
        if self.spec.pool and not any(each.is_pairwise for each in self.probes):
            notes.append("`pool` has no effect on a multiclass model. Did you mean `model: pairwise`?")
        if not self.spec.pool and all(each.sets == 1 for each in self.probes):
            choices = [key for key in ("selection", "top_k") if key in used and key in self.space.tree]
            notes += [f"`{key}` has nothing to choose from until `sets` is above 1." for key in choices]
        if not self.spec.held_out:
            notes.append("With no validation data, no trial can be named the best.")
        for given, limit in zip(self.spec.limits, self.limits, strict=True):
            samples = limit.samples(self.outline.counts["certification"])
            needed = min(
                needed_for(each, limit, len(self.limits), self.spec.confidence) for each in self.probes
            )
            if samples < needed:
                notes.append(too_little_data(given.model_dump(), samples, needed, self._fix(limit, needed)))
        return notes

    def _fix(self, limit: Limit, needed: int) -> str:
        sizes = [self.outline.counts[split] for split in ("train", "validation", "certification")]
        share = share_to_certify(needed, sum(map(limit.samples, sizes)))
        return f"Raise `data.validation` to {share} or more" if share else "Get more data"

    def _goal(self, metric: Metric, place: Place) -> Goal:
        # A cell on the diagonal holds no errors, so making it small would crown the worst trial.
        errors = [name for name, (i, j) in rate_parts(self.outline.labels).items() if i is None or i != j]
        known = ["weights", *(f"validation/{name}" for name in ("accuracy", "loss", *errors))]
        if metric.name in known:
            higher_is_better = metric.name == "validation/accuracy"
            return Goal(metric.name, metric.goal or ("maximize" if higher_is_better else "minimize"))
        split, _, rest = metric.name.partition("/")
        hint = suggest(f"validation/{rest or split}", known)
        independent = {*BUILTIN, *map(split_name, self.spec.data.also_test if self.spec.data else ())}
        if split == "train":
            raise Fault((*place, "name"), f"a search on a training metric would reward overfitting. {hint}")
        if split.lower().startswith(("test", "certification", "oracle")) or split in independent:
            raise Fault((*place, "name"), f"a search can never be aimed at a test metric. {hint}")
        raise Fault((*place, "name"), f"unknown metric {metric.name!r}. {hint}")
