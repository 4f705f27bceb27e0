import os
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from confshape.data.splits import prepare
from confshape.errors import InputError
from confshape.methods.calibration import Calibration
from confshape.methods.combining import fit_combiner
from confshape.methods.correction import as_table
from confshape.methods.coupling import pairs
from confshape.methods.decision import Rule, offset_rule
from confshape.model import scoring
from confshape.model.classifier import Classifier
from confshape.training.plain import plain_module


def plain_logits(network, x):
    module = plain_module(network.architecture)
    module.load_state_dict({name: torch.tensor(array) for name, array in network.weights.items()})
    return module(torch.tensor(x) / 255).detach().numpy()


def matrix(model, x, y):
    counts = np.zeros((len(model.classes_),) * 2, int)
    np.add.at(counts, (y, np.searchsorted(model.classes_, model.predict(x))), 1)
    return counts.tolist()


@pytest.fixture
def model(linear_parts):
    return Classifier(linear_parts)


def test_a_multiclass_model_is_the_softmax_of_its_network(model, digits):
    expected = torch.tensor(plain_logits(model.parts.networks[0], digits.x)).softmax(1).numpy()
    assert model.predict_proba(digits.x) == pytest.approx(expected, abs=1e-5)
    assert model.predict(digits.x).tolist() == [str(k) for k in expected.argmax(1)]
    assert model.classes_.tolist() == list("0123456789")
    assert model.picks_likeliest
    assert model.provenance == {"trial": 3}


def test_a_pairwise_model_couples_each_pairs_mean(mixed_parts, digits, monkeypatch):
    shares = [[] for _ in pairs(4)]
    for network in mixed_parts.networks:
        logits = plain_logits(network, digits.x).T
        for place in network.pairs:
            i, j = pairs(4)[place] if network.reading == "classes" else (0, 1)
            shares[place].append(logits[place] if network.reading == "heads" else logits[i] - logits[j])
    log_p = mixed_parts.combiner.log_p(np.transpose([np.mean(each, 0) for each in shares]))
    monkeypatch.setattr(scoring, "_MAX_CHUNK_VALUE_COUNT", 1)
    model = Classifier(mixed_parts)
    assert model.predict_proba(digits.x) == pytest.approx(np.exp(log_p), abs=1e-5)
    assert np.array_equal(
        model.predict(digits.x), model.classes_[(log_p + mixed_parts.rule.offsets).argmax(1)]
    )
    assert not model.picks_likeliest
    assert "(+0.5 for 4, -0.25 for 9)" in model.describe_rule()


def test_4950_pairs_take_no_more_memory_for_more_samples(random_network, linear_parts, digits, monkeypatch):
    heads = random_network("mlp", (4,), 4950, "heads", range(4950), 0)
    combiner, rule = fit_combiner("wu-lin-weng", "none", 100), offset_rule(np.zeros(100))
    labels = tuple(map(str, range(100)))
    model = Classifier(replace(linear_parts, labels=labels, networks=(heads,), combiner=combiner, rule=rule))
    monkeypatch.setattr(scoring, "_MAX_CHUNK_VALUE_COUNT", 1)

    def peak(samples):
        tracemalloc.start()
        model.predict(np.resize(digits.x, (samples, 1, 8, 8)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(1024) < 1.5 * peak(256)


def test_among_reads_a_multiclass_network_as_a_pair(model, digits):
    logits = plain_logits(model.parts.networks[0], digits.x)
    p = model.predict_proba(digits.x, among=[7, "2"])
    assert p[:, 2] == pytest.approx(1 / (1 + np.exp(logits[:, 7] - logits[:, 2])), abs=1e-5)
    assert p[:, 2] + p[:, 7] == pytest.approx(1)
    assert not np.delete(p, [2, 7], 1).any()
    assert np.array_equal(model.predict(digits.x, among=["2", "7"]), np.where(p[:, 2] > 0.5, "2", "7"))
    for among, message in ((["2", 2], "two different"), ("27", "no class '27'"), ([], "two different")):
        with pytest.raises(InputError, match=message):
            model.predict(digits.x, among=among)


def test_among_keeps_the_rules_costs(linear_parts, digits):
    costs = 1 - np.eye(10)
    costs[7, 2] = 9
    rule = Rule(Calibration(2.0, (0.0,) * 10, -50.0), costs=as_table(costs))
    model = Classifier(replace(linear_parts, rule=rule))
    labels, p = model.classify(digits.x, among=["2", "7"])
    assert np.array_equal(labels, np.where(p[:, 2] > 0.9, "2", "7"))
    assert "least expected cost" in model.describe_rule()


@pytest.mark.parametrize("reframe", [True, False])
@pytest.mark.parametrize("others", [(), ("usps", "semeion")])
def test_built_in_names_mean_the_sweeps_sets(mixed_parts, tmp_path, others, reframe):
    if others and not os.environ.get("CONFSHAPE_DATA"):
        pytest.skip("needs USPS and Semeion in the folder that CONFSHAPE_DATA names")
    model = Classifier(replace(mixed_parts, preprocessing=mixed_parts.preprocessing | {"reframe": reframe}))
    sets = prepare(
        **{"train": "digits", "test": None, "classes": model.classes_, "validation": 0.1, "split_seed": 0},
        **{"also_test": others, "max_train": None, "reframe": reframe, "certify": False, "cache": tmp_path},
    ).sets
    for name, split in (("digits", "test"), *zip(others, others, strict=True)):
        found = model.evaluate(name, downloads=tmp_path)
        assert found["labels"] == ["2", "4", "7", "9"]
        assert found["counts"] == matrix(model, sets[split].x, sets[split].y)
        assert found["error"] == pytest.approx(1 - np.trace(found["counts"]) / len(sets[split]))


def test_every_form_of_labelled_data_gives_one_matrix(model, digits, tmp_path):
    data = digits.take(np.flatnonzero(digits.y != 3)[:60])
    for number, (image, label) in enumerate(zip(data.x, data.y, strict=True)):
        (tmp_path / "set" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(tmp_path / "set" / str(label) / f"{number}.PNG")
    (tmp_path / "set" / ".cache").mkdir()
    (tmp_path / "set" / "README.txt").write_text("notes")
    np.savez(tmp_path / "a.npz", x=data.x[:, 0], y=data.y)
    np.savez_compressed(tmp_path / "b.npz", X=data.x.reshape(-1, 64) / 255, y=data.y.astype("S"))
    forms = [tmp_path / "set", tmp_path / "a.npz", str(tmp_path / "b.npz")]
    forms += [(data.x, data.y * 1.0), (torch.tensor(data.x), torch.tensor(data.y)), [data.x, data.y[:, None]]]
    for form in forms:
        assert model.evaluate(form)["counts"] == matrix(model, data.x, data.y)


def test_bad_labelled_data_is_refused(model, digits, tmp_path):
    (tmp_path / "set" / "seven").mkdir(parents=True)
    Image.fromarray(digits.x[0, 0]).save(tmp_path / "set" / "seven" / "a.png")
    np.savez(tmp_path / "x.npz", x=digits.x)
    for data, message in [
        ("mnsit", "Did you mean 'mnist'"),
        (tmp_path / "set", "no class 'seven'"),
        (tmp_path / "set" / "seven", r"a\.png: it has no class"),
        (tmp_path / "set" / "seven" / "a.png", "no labels"),
        (tmp_path / "x.npz", "no array named y"),
        ((digits.x, digits.y[1:]), "359 samples, but y has 358"),
        ((digits.x, digits.y + 1), "no class '10'"),
        ((digits.x, np.eye(10)[digits.y]), "one class name a sample"),
        ((digits.x[:0], digits.y[:0]), "one class name a sample"),
        (digits.x, "a pair"),
    ]:
        with pytest.raises(InputError, match=message):
            model.evaluate(data)
