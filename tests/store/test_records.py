"""The stored records and store keys are frozen: these literals and files must never be updated."""

import json
from dataclasses import fields, replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

from confshape.data.images.photos import Resizing
from confshape.data.preprocessing import Preprocessing
from confshape.home import Home, digest
from confshape.methods.calibration import Calibration
from confshape.methods.combining import Combiner
from confshape.methods.correction import Correction
from confshape.methods.decision import Rule
from confshape.store import keys
from confshape.store.documents import DocumentStore
from confshape.store.fit_result import TrainingStatistics, deserialize_statistics, serialize_statistics
from confshape.store.sweep_header import deserialize_header, serialize_header
from confshape.store.training_records import (
    deserialize_member,
    deserialize_recipe,
    serialize_member,
    serialize_recipe,
)
from confshape.store.trial import Trial, deserialize_trial, serialize_trial_fields
from confshape.store.trial_log import TrialLog
from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe, Warp

RELEASE_DIRECTORY = Path(__file__).parents[1] / "releases" / "0.1.0"
RELEASE_HOME = Home(RELEASE_DIRECTORY / "home")
# No field has its default value, so a record that omits a field fails the round trip.
RECIPE = Recipe(
    Architecture("mlp", (4,), (1, 8, 8), 3), "sgd", "constant", 16, 5, "squared", "sum",
    Warp(0.1, 0.2, 0.3, 0.4), True, "teacher-key", "bfloat16",
)  # fmt: skip
MEMBER = Member((0, 2), 7, 0.01, 0.05, 0.1, 0.2, ((0.0, 1.0), (2.0, 0.0)), 9, 0.5, 0.25, 2.0)
STATISTICS = TrainingStatistics("cpu", {"train/objective": [1.0]}, 3, 0.1, 0.2, 0.3, {"reason": "x"})


def copy_through_json(record):
    return json.loads(json.dumps(record))


@pytest.fixture
def first_trainer_version(monkeypatch):
    monkeypatch.setattr(keys, "TRAINER_VERSION", 1)


def test_network_key_is_pinned(first_trainer_version):
    assert keys.compute_network_keys(["train", "validation"], RECIPE, [MEMBER]) == [
        "fc75d5e6b7e277bf08175bbbe1d20b71"
    ]


@pytest.mark.parametrize("name", ["pairs", "halved", "limited"])
def test_release_network_keys_and_documents_are_reproduced(first_trainer_version, name):
    trial_log = TrialLog.read_existing(RELEASE_HOME, name)
    split_hashes = [trial_log.header.hashes.splits[split] for split in ("train", "validation")]
    references = trial_log.get_network_set_references()
    assert references
    for reference in references:
        document = DocumentStore(RELEASE_HOME).get(reference)
        recipe = deserialize_recipe(document["recipe"])
        members = [deserialize_member(job["member"]) for job in document["jobs"]]
        stored_keys = [job["key"] for job in document["jobs"]]
        assert keys.compute_network_keys(split_hashes, recipe, members) == stored_keys
        assert digest(document | {"recipe": serialize_recipe(recipe)}) == reference


@pytest.mark.parametrize(
    ("value", "serialize", "deserialize"),
    [
        (RECIPE, serialize_recipe, deserialize_recipe),
        (MEMBER, serialize_member, deserialize_member),
        (STATISTICS, serialize_statistics, deserialize_statistics),
    ],
)
def test_record_covers_every_field(value, serialize, deserialize):
    assert all(getattr(value, field.name) != field.default for field in fields(value))
    assert deserialize(copy_through_json(serialize(value))) == value


@given(st.floats(1e-9, 10), st.integers(0, 2**60))
def test_key_survives_a_round_trip_and_depends_on_the_member(learning_rate, seed):
    member = replace(MEMBER, learning_rate=learning_rate, seed=seed)
    copy = deserialize_member(copy_through_json(serialize_member(member)))
    key, copy_key, other_key = keys.compute_network_keys([], RECIPE, [member, copy, MEMBER])
    assert key == copy_key
    assert (key == other_key) == (member == MEMBER)


def test_release_statistics_are_reproduced():
    paths = [path for path in RELEASE_HOME.path.glob("networks/*/*.safetensors") if len(path.suffixes) == 1]
    assert len(paths) == 10
    for path in paths:
        with safe_open(path, "numpy") as file:
            record = json.loads(file.metadata()["facts"])
        assert serialize_statistics(deserialize_statistics(record)) == record


def test_trial_record_keys_are_pinned():
    record = serialize_trial_fields(vars(Trial(0, {})))
    assert record.keys() >= {
        *("number", "parameters", "state", "point", "run_id", "started", "ended", "reason"),
        *("metrics", "spread", "confusion", "excess", "rungs", "curves", "repeats", "provenance"),
    }
    assert deserialize_trial(record) == Trial(0, {})


def test_header_format_1_is_upgraded_to_format_2():
    old_record = json.loads(TrialLog.for_sweep(RELEASE_HOME, "limited").header_path.read_text())
    header = deserialize_header(old_record)
    record = copy_through_json(serialize_header(header))
    assert record == old_record | {
        "synchronous": True,
        "format": 2,
        "settings": {key: value for key, value in old_record["settings"].items() if " " not in key},
        "hashes": {
            "splits": {
                "train": "054173a0017be4b1a1a055717534c151",
                "validation": "dcbb0b139b649f43242df92ec6cedf72",
                "certification": "1394184ed764e00cc2193e81d71071bf",
                "test": "6eb781c30299b3eaf1036e7f4ce738ad",
            },
            "files": {"own:network": "104fe0557da211a7c8ee87415c1e2c91"},
        },
    }
    assert deserialize_header(record) == header


@pytest.mark.parametrize("name", ["pairs", "pooled", "halved", "limited"])
def test_release_model_records_are_reproduced(name):
    manifest = json.loads((RELEASE_DIRECTORY / "exports" / name / "model.json").read_text())
    for key, record_type in (("preprocessing", Preprocessing), ("rule", Rule), ("coupling", Combiner)):
        if record := manifest[key]:
            assert record_type.from_json(record).to_json() == record


def test_model_records_that_no_release_file_holds_are_pinned():
    resizing = Resizing((1, 2, 2), (0.0, 16.0), ("a", "b", "c", "d"), 9.0, True)
    record = {"shape": [1, 2, 2], "span": [0, 16], "columns": list("abcd"), "white": 9, "is_faint": True}
    assert copy_through_json(resizing.to_json()) == record
    assert Resizing.from_json(record) == resizing

    correction = Correction(0.5, ((1.0, 2.0),), ((3.0,),), ((4.0,), (5.0,)))
    rule = Rule(Calibration(1.0, (0.0, 0.0), -10.0, correction), offsets=(0.0, 1.0))
    record = {"scale": 0.5, "projection": [[1, 2]], "centres": [[3]], "weights": [[4], [5]]}
    assert rule.to_json()["calibration"]["correction"] == record
    assert Rule.from_json(rule.to_json()) == rule
