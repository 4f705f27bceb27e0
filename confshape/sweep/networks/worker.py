"""The part of the network learner that runs on a worker, and needs PyTorch."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from confshape.data.dataset import Dataset
from confshape.execution.tasks import PROGRESS_INTERVAL_SECONDS, ProgressMessage, TaskBatch
from confshape.store.fit_result import Arrays, FitResult, TrainingStatistics
from confshape.store.result_store import TRAINED
from confshape.sweep.networks.jobs import Job
from confshape.training.architectures import Architecture
from confshape.training.augmentation import create_stress_dataset
from confshape.training.inference import predict
from confshape.training.trainer import Stack


@dataclass
class Worker:
    """`evaluated` names the splits of `sets` that every network predicts. Teachers go by their keys."""

    sets: dict[str, Dataset]
    evaluated: list[str]
    teachers: dict[str, tuple[Architecture, Arrays]] = field(default_factory=dict)
    device: str = "cpu"
    threads: int = 1
    checkpoint_seconds: float = math.inf
    _taught: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    def fit_batch(self, batch: TaskBatch[Job]) -> Iterator[ProgressMessage | FitResult]:
        """Train `batch` as one stack, with progress messages and periodic checkpoints between epochs."""
        torch.set_num_threads(self.threads)
        if self.device == "cuda":
            torch.cuda.empty_cache()
        if batch.start_epoch == TRAINED:
            yield from self._predictions(batch)
            return
        stack = self._create_stack(batch)
        message_interval = min(PROGRESS_INTERVAL_SECONDS, self.checkpoint_seconds)
        last_message_time = last_checkpoint_time = time.monotonic()
        while not stack.done and stack.epoch < batch.target_epoch:
            if time.monotonic() > last_message_time + message_interval:
                last_message_time = time.monotonic()
                checkpoints = {}
                if last_message_time > last_checkpoint_time + self.checkpoint_seconds:
                    last_checkpoint_time = last_message_time
                    checkpoints = _get_checkpoints(batch, stack)
                yield ProgressMessage(stack.epoch, checkpoints)
            stack.train_epoch()
            if batch.should_stop:
                break
        if stack.done:
            yield from self._outcomes(batch, stack)
        else:
            yield ProgressMessage(stack.epoch, _get_checkpoints(batch, stack))

    def _create_stack(self, batch: TaskBatch[Job]) -> Stack:
        recipe = batch.tasks[0].recipe
        members = [job.member for job in batch.tasks]
        data = self.sets["train"], self.sets.get("validation")
        states = batch.saved_states if batch.start_epoch else None
        return Stack(recipe, members, *data, self.device, states, self._teacher_logits(recipe.teacher))

    def _predictions(self, batch: TaskBatch[Job]) -> list[FitResult]:
        # A network that diverged has no weights, and needs no predictions.
        sound = [i for i, weights in enumerate(batch.saved_states) if weights]
        logits = dict(zip(sound, self._predict(batch, [batch.saved_states[i] for i in sound]), strict=True))
        return [FitResult(job.key, None, {}, logits.get(i, {})) for i, job in enumerate(batch.tasks)]

    @cached_property
    def _stressed(self) -> Dataset:
        return create_stress_dataset(self.sets["train"], self.device)

    def _teacher_logits(self, key: str | None) -> np.ndarray | None:
        if key is not None and key not in self._taught:
            architecture, weights = self.teachers[key]
            self._taught[key] = predict(architecture, [weights], self.sets["train"].x, self.device)[0]
        return None if key is None else self._taught[key]

    def _predict(self, batch: TaskBatch[Job], weights: list[Arrays]) -> list[Arrays]:
        architecture = batch.tasks[0].recipe.architecture
        logits = {
            name: predict(architecture, weights, self.sets[name].x, self.device) for name in self.evaluated
        }
        return [{name: logits[name][i] for name in logits} for i in range(len(weights))]

    def _scores(self, stack: Stack) -> dict[str, np.ndarray]:
        recipe = stack.recipe
        loss, error = stack.score(self.sets["train"])
        scores = {"train_error": error, "train_loss": loss}
        # Only a network for pairs is ever chosen by its stress loss, and only images can be warped.
        if self.sets["train"].x.dtype == np.uint8 and (recipe.pair_heads or recipe.architecture.outputs == 2):
            scores["stress_loss"] = stack.score(self._stressed)[0]
        return scores

    def _outcomes(self, batch: TaskBatch[Job], stack: Stack) -> list[FitResult]:
        device = torch.cuda.get_device_name() if self.device == "cuda" else "cpu"
        weights = [stack.weights(i) for i in range(len(batch.tasks))]
        split_logits = {name: stack.predict(self.sets[name]) for name in self.evaluated}
        logits = [{name: values[i] for name, values in split_logits.items()} for i in range(len(weights))]
        scores = self._scores(stack)
        outcomes = []
        for i, job in enumerate(batch.tasks):
            own: dict[str, Any] = {name: float(values[i]) for name, values in scores.items()}
            curves = {name: curve.tolist() for name, curve in stack.curves(i).items()}
            numbers = map(np.asarray, (*own.values(), *logits[i].values(), *curves.values()))
            if stack.diverged(i) is None and all(np.isfinite(each).all() for each in numbers):
                outcomes.append(
                    FitResult(job.key, TrainingStatistics(device, curves, None, **own), weights[i], logits[i])
                )
            else:
                outcomes.append(
                    FitResult(
                        job.key, TrainingStatistics(device, {}, stack.diverged(i) or stack.epoch), {}, {}
                    )
                )
        return outcomes


def _get_checkpoints(batch: TaskBatch[Job], stack: Stack) -> dict[str, Arrays]:
    return {job.key: stack.state(i) for i, job in enumerate(batch.tasks)}
