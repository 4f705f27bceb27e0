import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from confshape.errors import InputError, SweepError
from confshape.methods.calibration import Calibration
from confshape.methods.combining import METHODS, Combiner, fit_combiner
from confshape.methods.correction import Correction, as_table
from confshape.methods.coupling import pairs
from confshape.methods.decision import Rule, offset_rule
from confshape.model.folder import read, save
from confshape.model.onnx import write_onnx
from confshape.model.parts import Network, Parts
from confshape.model.scoring import Scorer
from confshape.model.tracing import Graph, Traced
from confshape.training.architectures import NETWORKS, Architecture
from confshape.usercode import Code

IMAGE, TABLE = (2, 9, 11), (7,)


def network(name, shape, outputs, reading, places=(), seed=0, gain=1.0):
    random = np.random.default_rng(seed)
    architecture = Architecture(name, (5,) * len(NETWORKS[name].widths), shape, outputs)
    weights = {
        key: random.normal(0, (2 / np.prod(size[1:])) ** 0.5 if size[1:] else 0.1, size).astype(np.float32)
        for key, size in architecture.parameter_shapes.items()
    }
    weights["output.weight"] *= gain
    return Network(architecture, weights, reading, tuple(places))


def model(classes, networks, combiner=None):
    labels = tuple(f"č{k}" for k in range(classes))
    return Parts(labels, {}, tuple(networks), combiner, offset_rule(np.zeros(classes)), {})


def pairwise(classes, coupling="wu-lin-weng", calibration="none", gain=3.0):
    count, random = len(pairs(classes)), np.random.default_rng(0)
    held_out = random.normal(size=(60, count)), random.integers(classes, size=60)
    heads = network("softmax", TABLE, max(count, 2), "heads" if count > 1 else "pair", range(count), 0, gain)
    return model(classes, [heads], fit_combiner(coupling, calibration, classes, *held_out))


def samples(parts, count=200):
    random, shape = np.random.default_rng(1), (count, *parts.networks[0].architecture.shape)
    return (
        random.integers(256, size=shape, dtype=np.uint8)
        if len(shape) == 4
        else np.float32(random.normal(size=shape))
    )


@pytest.fixture
def export(tmp_path):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

    def session(parts):
        write_onnx(parts, path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    return session


@pytest.fixture
def assert_agrees(export):
    def check(parts, count=200):
        x = samples(parts, count)
        probabilities, classes = export(parts).run(["probabilities", "class"], {"x": x})
        log_p = np.concatenate(list(Scorer(parts).iterate_log_probabilities(x)))
        np.testing.assert_allclose(probabilities, parts.rule.probabilities(log_p), rtol=2e-3, atol=1e-12)
        np.testing.assert_array_equal(classes, parts.rule.decide(log_p))

    return check


@pytest.mark.parametrize(
    ("name", "shape"), [*((name, IMAGE) for name in NETWORKS), ("softmax", TABLE), ("mlp", TABLE)]
)
def test_every_network(assert_agrees, name, shape):
    assert_agrees(model(4, [network(name, shape, 4, "classes")]))


@pytest.mark.parametrize("coupling", METHODS)
@pytest.mark.parametrize(("classes", "calibration"), [(2, "temperature"), (5, "none"), (10, "platt")])
def test_every_coupling(assert_agrees, coupling, classes, calibration):
    assert_agrees(pairwise(classes, coupling, calibration))


@pytest.mark.parametrize("coupling", METHODS)
def test_certain_and_contradictory_pairs_give_the_same_probabilities(export, coupling):
    parts = pairwise(6, coupling, gain=1e9)
    x = samples(parts)
    expected = np.exp(np.concatenate(list(Scorer(parts).iterate_log_probabilities(x))))
    np.testing.assert_allclose(export(parts).run(["probabilities"], {"x": x})[0], expected, atol=1e-6)


def test_the_learned_coupling_of_many_classes(assert_agrees):
    assert_agrees(pairwise(30, "learned"), count=20)


def test_averages_mixed_networks_and_readings(assert_agrees):
    networks = [
        network("small-cnn", IMAGE, 2, "pair", [4], seed=1),
        network("mlp", IMAGE, 4, "classes", [5, 1, 4], seed=2),
        network("deep-cnn", IMAGE, 6, "heads", [0, 2, 3, 4], seed=3),
        network("softmax", IMAGE, 2, "pair", [0], seed=4),
    ]
    assert_agrees(model(4, networks, Combiner(4)))


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("kind", ["offsets", "costs"])
@pytest.mark.parametrize("parts", [pairwise(4), model(4, [network("softmax", TABLE, 4, "classes", gain=3)])])
def test_every_rule(assert_agrees, parts, kind, corrected):
    random = np.random.default_rng(2)
    tables = (as_table(random.normal(0, 0.3, shape)) for shape in [(4, 4), (6, 4), (4, 6)])
    calibration = Calibration(1.7, (0.3, -0.2, 0, 0.5), -4.0, Correction(0.9, *tables) if corrected else None)
    numbers = (1.5, 0, -2, 0.3) if kind == "offsets" else as_table(random.random((4, 4)) * (1 - np.eye(4)))
    assert_agrees(replace(parts, rule=Rule(calibration, **{kind: numbers})))


@pytest.mark.parametrize("coupling", METHODS)
def test_takes_any_number_of_samples(export, coupling):
    session = export(parts := pairwise(3, coupling))
    for count in (0, 1, 3):
        probabilities, classes = session.run(None, {"x": samples(parts, count)})
        assert (probabilities.shape, classes.shape) == ((count, 3), (count,))


def test_describes_itself(export):
    session = export(parts := model(3, [network("small-cnn", IMAGE, 3, "classes")]))
    assert tuple(json.loads(session.get_modelmeta().custom_metadata_map["labels"])) == parts.labels
    assert [(end.name, end.type, end.shape) for end in session.get_inputs() + session.get_outputs()] == [
        ("x", "tensor(uint8)", ["samples", *IMAGE]),
        ("probabilities", "tensor(double)", ["samples", 3]),
        ("class", "tensor(int64)", ["samples"]),
    ]


def test_says_how_to_install_onnx(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(SweepError, match=r"pip install '\.\[onnx\]'"):
        write_onnx(pairwise(3), tmp_path / "model.onnx")


def test_refuses_a_model_that_no_file_could_hold(export, monkeypatch, tmp_path):
    monkeypatch.setattr("confshape.model.onnx._MOST_BYTES", 10)
    with pytest.raises(SweepError, match="at most 2 GB"):
        export(pairwise(3))
    assert not any(tmp_path.iterdir())


def test_importing_needs_neither_torch_nor_onnx():
    code = "import sys, confshape.model.onnx; print(sorted({'torch', 'onnx'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("untraceable", [len, bool, list, np.asarray, np.sin, np.sort, lambda x: x[..., 0]])
def test_code_that_cannot_be_traced_fails_instead_of_fixing_values(untraceable):
    with pytest.raises(TypeError):
        untraceable(Traced(Graph(), "x", np.zeros((1, 3))))


OWN = """
from torch import nn

class Net(nn.Module):
    def __init__(self, shape, outputs, branches=False):
        super().__init__()
        self.branches = branches
        self.layers = nn.Sequential(nn.Conv2d(shape[0], 3, 3), nn.BatchNorm2d(3), nn.Dropout(), nn.Flatten())
        self.last = nn.LazyLinear(outputs)

    def forward(self, x):
        if self.branches and x.sum() > 0:
            x = x + 1
        return self.last(self.layers(x.sub_(0.5)).tanh()).squeeze()
"""


def own_pairwise(arguments=""):
    code, random = Code("own:Net", (("own.py", OWN),)), np.random.default_rng(0)
    kind = Architecture(code.name, (), (1, 8, 8), 2, code, arguments)
    weights = [
        {key: np.float32(random.uniform(0.1, 1, size)) for key, size in kind.parameter_shapes.items()}
        for _ in range(3)
    ]
    networks = [Network(kind, own, "pair", (place,)) for place, own in enumerate(weights)]
    return model(3, networks, fit_combiner("wu-lin-weng", "none", 3))


def test_a_users_own_network_is_saved_and_written(assert_agrees, linear_parts, tmp_path):
    save(replace(own_pairwise(), preprocessing=linear_parts.preprocessing), tmp_path / "saved")
    assert_agrees(read(tmp_path / "saved"))


def test_a_network_that_branches_on_its_data_is_refused(export):
    with pytest.raises(InputError, match="own:Net cannot be written as ONNX"):
        export(own_pairwise('{"branches": true}'))
