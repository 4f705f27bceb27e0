import pickle

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris, load_wine, make_classification
from sklearn.decomposition import PCA
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from torch import nn

from confshape.errors import InputError
from confshape.estimator import ConfshapeClassifier


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("model", ["multiclass", "pairwise"])
def test_it_passes_scikit_learns_checks(model):
    check_estimator(ConfshapeClassifier(model=model, widths=[16], epochs=3, learning_rate=0.05))


def test_the_defaults_learn_a_small_unscaled_table():
    x, y = load_wine(return_X_y=True)
    assert cross_val_score(ConfshapeClassifier(random_state=0), x, y, cv=3).mean() > 0.94


def test_a_pipeline_searches_over_a_users_network_and_pickles():
    def build(shape, outputs, width=4):
        return nn.Sequential(nn.Linear(shape[0], width), nn.BatchNorm1d(width), nn.Linear(width, outputs))

    iris = load_iris()
    names = iris.target_names[iris.target]
    pipeline = make_pipeline(
        PCA(2), ConfshapeClassifier(network=build, epochs=8, learning_rate=0.05, random_state=0)
    )
    grid = {"confshapeclassifier__network_args": [{"width": np.int64(width)} for width in (8, 16)]}
    best = GridSearchCV(pipeline, grid, cv=2).fit(iris.data, names).best_estimator_
    assert best.score(iris.data, names) > 0.85
    # A nested function does not pickle, but the fitted network has its source.
    best[-1].set_params(network=None)
    copy = pickle.loads(pickle.dumps(best))
    np.testing.assert_array_equal(copy.predict_proba(iris.data), best.predict_proba(iris.data))


def test_images_give_one_result_in_any_layout_and_scale():
    digits = load_digits(n_class=3)
    images, y = digits.images, digits.target
    classifier = ConfshapeClassifier(model="pairwise", network="mlp", epochs=2, augment=0.5, random_state=0)
    forms = [images, images[:, None] / 16, images[..., None].astype(np.uint8), images / 8 - 1]
    first, *others = (classifier.fit(x, y).predict_proba(x) for x in forms)
    assert (first.argmax(1) == y).mean() > 0.95
    for other in others:
        np.testing.assert_array_equal(other, first)
    with pytest.raises(InputError, match=r"shape \(8, 8\), not \(8, 7\)"):
        classifier.predict(images[..., :7])


@pytest.mark.parametrize("model", ["multiclass", "pairwise"])
def test_a_user_matrix_moves_the_errors(model):
    x, y = make_classification(
        300, 4, n_informative=4, n_redundant=0, n_classes=3, flip_y=0.3, random_state=0
    )
    y = np.array([10, 20, 30])[y]
    recalls = []
    for matrix in (None, {"diagonal": {20: 10}}, np.diag([1, 10, 1])):
        classifier = ConfshapeClassifier(
            model=model, network="softmax", epochs=6, learning_rate=0.1, user_matrix=matrix, random_state=0
        )
        recalls.append(recall_score(y, classifier.fit(x, y).predict(x), average=None)[1])
    assert recalls[0] + 0.2 < recalls[1] == recalls[2]


@pytest.mark.parametrize("key", ["zero_rows", "zero_columns"])
def test_a_float_class_can_be_zeroed_as_it_stands_in_y(key):
    x, y = load_iris(return_X_y=True)
    found = []
    for name in (1.0, "1"):
        classifier = ConfshapeClassifier(epochs=1, user_matrix={"floor": 0.1, key: [name]}, random_state=0)
        found.append(classifier.fit(x, y.astype(float)).predict_proba(x))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"model": "pairwize"}, "Did you mean 'pairwise'"),
        ({"network": "small-cnn"}, "reads images"),
        ({"network": "nowhere:build"}, "no module 'nowhere'"),
        ({"epochs": 0}, "epochs == 0"),
        ({"user_matrix": {"flor": 0.1}}, "Did you mean 'floor'"),
        ({"user_matrix": np.eye(2)}, "3 rows of 3"),
        ({"optimizer": "sgd", "learning_rate": 1e30}, "diverged in epoch 1"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        ConfshapeClassifier(**parameters).fit(*load_iris(return_X_y=True))
