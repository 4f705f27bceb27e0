"""Whole epochs of fused steps against plain ones, and the self-check that guards them."""

import gc
import logging
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from confshape.data.dataset import Dataset
from confshape.training import fusion, inference, trainer
from confshape.training.architectures import Architecture
from confshape.training.config import STANDARD_WARP, Member, Recipe
from confshape.training.families import NETWORKS
from confshape.training.optimizers import OPTIMIZERS
from confshape.training.trainer import Stack
from tests.training.test_trainer import assert_close, finished

SHAPE = 1, 6, 6
GENERATOR = np.random.default_rng(0)
DATA = Dataset(
    GENERATOR.integers(256, size=(26, *SHAPE), dtype=np.uint8), np.repeat([0, 1, 2], [15, 8, 3]), tuple("abc")
)
MLP = Recipe(Architecture("mlp", (5,), SHAPE, 2), "sgd", "one-cycle", 8, 2)
CNN = replace(MLP, architecture=Architecture("small-cnn", (3, 4, 5), SHAPE, 2))
# 11 and 23 samples, so that the first member is inactive in the last of three steps.
MEMBERS = [Member((2, 1), 1, 0.05, 0.1, 0.2), Member((0, 1), 2, 0.02)]


def assert_fused_matches_plain(recipe, members, device, tolerance=1e-4, **options):
    fused = finished(Stack(recipe, members, DATA, DATA, device, fused=True, **options))
    plain = finished(Stack(recipe, members, DATA, DATA, **options))
    assert fused.is_fused and not plain.is_fused
    for index in range(len(members)):
        assert_close(fused.state(index), plain.state(index), tolerance)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_takes_its_plain_steps(device, optimizer):
    assert_fused_matches_plain(replace(MLP, optimizer=optimizer), MEMBERS, device)


def test_an_epoch_spans_several_graph_replays(device, monkeypatch):
    monkeypatch.setattr("confshape.training.gpu.epoch._MAX_STEPS_PER_GRAPH", 2)
    assert_fused_matches_plain(replace(CNN, warp=STANDARD_WARP), MEMBERS, device, tolerance=0.02)


def test_any_loss_runs_between_the_fused_passes(device):
    recipe = replace(
        MLP, architecture=replace(MLP.architecture, outputs=3), objective="confusion", pair_heads=True
    )
    members = [Member((0, 1, 2), 1, rate, irrelevant=0.5, distill=0.3) for rate in (0.01, 0.02)]
    assert_fused_matches_plain(recipe, members, device, teacher_logits=GENERATOR.normal(size=(len(DATA), 3)))


@pytest.mark.filterwarnings("ignore:All-NaN slice")
def test_a_diverged_member_is_noticed_and_disturbs_no_other(device):
    recipe = replace(CNN, epochs=1)
    stable = finished(Stack(recipe, MEMBERS, DATA, None, device, fused=True))
    members = [MEMBERS[0], replace(MEMBERS[1], learning_rate=1e30)]
    with np.errstate(all="ignore"):
        unstable = finished(Stack(recipe, members, DATA, None, device, fused=True))
    assert [unstable.diverged(index) for index in range(2)] == [None, 1]
    np.testing.assert_equal(unstable.state(0), stable.state(0))


def test_a_fused_stack_is_freed_without_the_collector(device):
    gc.disable()
    try:
        stack = Stack(MLP, MEMBERS, DATA, None, device, fused=True)
        references = weakref.ref(stack), weakref.ref(stack._fused)
        del stack
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


@pytest.fixture
def fusing_by_default(monkeypatch):
    monkeypatch.setattr(fusion, "_check_results", {})
    monkeypatch.setattr(fusion, "_CHECK_MEMBER_COUNT", 2)
    monkeypatch.setattr(trainer, "is_training_worth_fusing", lambda *_: True)
    monkeypatch.setattr(inference, "is_prediction_worth_fusing", lambda *_: True)
    for module in (trainer, inference):
        monkeypatch.setattr(module, "can_fuse", lambda *_: True)


@pytest.mark.usefixtures("fusing_by_default")
def test_sound_kernels_pass_the_self_check_silently(device, caplog):
    assert Stack(replace(CNN, optimizer="adamw"), MEMBERS, DATA, None, device).is_fused
    assert not caplog.records


def skip_the_convolution_update(launch, run_launch):
    if "terms" not in launch.arguments:
        run_launch(launch)


def skip_the_relus(launch, run_launch):
    has_relu = {"HAS_RELU": False} if "HAS_RELU" in launch.arguments else {}
    run_launch(replace(launch, arguments=launch.arguments | has_relu))


def fail_to_compile(launch, run_launch):
    raise RuntimeError("Failed to find C compiler.\nDetails follow.")


@pytest.mark.usefixtures("fusing_by_default")
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (skip_the_convolution_update, "update of conv1.weight differs"),
        (skip_the_relus, "logits differ"),
        (fail_to_compile, "Failed to find C compiler."),
    ],
)
def test_faulty_kernels_give_one_log_line_and_plain_steps(device, monkeypatch, caplog, fault, reason):
    from confshape.training.gpu.launch import Launch

    run_launch = Launch.__call__
    monkeypatch.setattr(Launch, "__call__", lambda launch: fault(launch, run_launch))
    stacks = [Stack(CNN, MEMBERS, DATA, None, device) for _ in range(2)]
    assert [stack.is_fused for stack in stacks] == [False, False]
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert reason in record.getMessage() and "\n" not in record.getMessage()


@pytest.mark.usefixtures("fusing_by_default")
@pytest.mark.parametrize("is_faulty", [False, True])
def test_predict_is_right_with_sound_and_with_faulty_kernels(device, monkeypatch, caplog, is_faulty):
    from confshape.training.gpu.launch import Launch

    stack = Stack(CNN, MEMBERS, DATA, None, fused=False)
    launches = []
    run_launch = Launch.__call__

    def record_launch(launch):
        launches.append(launch)
        skip_the_relus(launch, run_launch) if is_faulty else run_launch(launch)

    monkeypatch.setattr(Launch, "__call__", record_launch)
    logits = inference.predict(CNN.architecture, [stack.weights(0), stack.weights(1)], DATA.x, device)
    np.testing.assert_allclose(logits, stack.predict(DATA), atol=1e-5)
    # The self-check makes five launches, and so does the prediction.
    assert (len(launches), len(caplog.records)) == ((5, 1) if is_faulty else (10, 0))


@pytest.mark.parametrize(
    ("capability", "expected"), [(75, ["mlp", "small-cnn"]), (90, ["mlp", "small-cnn", "large-cnn"])]
)
def test_uncovered_networks_and_gpus_take_the_plain_path(monkeypatch, capability, expected):
    limits = fusion.tiles.DeviceLimits(capability, {75: 64, 90: 227}[capability] * 1024, 40)
    monkeypatch.setattr(fusion.tiles, "get_device_limits", lambda _: limits)
    gpu = torch.device("cuda")
    architectures = {
        name: Architecture(name, family.widths, (3, 32, 32), 2) for name, family in NETWORKS.items()
    }
    assert [name for name in NETWORKS if fusion.can_fuse(architectures[name], 128, DATA.x, gpu)] == expected
    small = architectures["small-cnn"]
    assert not fusion.can_fuse(small, 128, DATA.x, torch.device("cpu"))
    assert not fusion.can_fuse(small, 128, DATA.x.astype(np.float32), gpu)
    assert not fusion.can_fuse(small, 2**20, DATA.x, gpu)
    assert not fusion.can_fuse(replace(small, shape=(6, 32, 32)), 128, DATA.x, gpu)
    monkeypatch.setenv("CONFSHAPE_FUSED_KERNELS", "0")
    assert not fusion.can_fuse(small, 128, DATA.x, gpu)
