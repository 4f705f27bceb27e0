import json
import shutil
from pathlib import Path

import pytest

from confshape.errors import SweepError
from confshape.home import Home
from confshape.store.trial_log import TrialLog

RELEASE_HOME = Home(Path(__file__).parents[1] / "releases" / "0.1.0" / "home")


@pytest.fixture
def trial_log(tmp_path):
    shutil.copytree(TrialLog.for_sweep(RELEASE_HOME, "limited").directory, tmp_path / "sweep")
    return TrialLog(tmp_path / "sweep").read()


def test_header_without_hashes_is_reported_as_damaged(trial_log):
    trial_log.write_header(trial_log.header)
    record = json.loads(trial_log.header_path.read_text())
    del record["hashes"]
    trial_log.header_path.write_text(json.dumps(record))
    with pytest.raises(SweepError, match=r"sweep\.json is damaged: the key 'hashes'"):
        trial_log.read()


@pytest.mark.parametrize("line", ['{"number": 0, "colour": 1}', '{"number": 1}', '{"state": 1}', "[]", "{"])
def test_invalid_trial_record_is_reported_as_damaged(trial_log, line):
    with (trial_log.directory / "trials.jsonl").open("a") as file:
        file.write(line + "\n")
    with pytest.raises(SweepError, match=r"trials\.jsonl.* is damaged"):
        trial_log.read()


def test_evicted_trial_is_read_back_with_later_changes(tmp_path):
    with TrialLog(tmp_path).open_for_writing("t") as trial_log:
        trial_log.record_changes({number: {"parameters": {"name": "é" * number}} for number in range(3)})
    with TrialLog(tmp_path).open_for_writing("t") as trial_log:
        trial_log.record_changes({1: {"state": "complete", "metrics": {"loss": 0.1}}})
        trial_log.evict_trial(1)
        trial_log.record_changes({1: {"run_id": "abc"}, 2: {"state": "running"}})
        assert list(trial_log.list_unevicted_trials()) == [0, 2]
        assert trial_log.list_trials() == TrialLog(tmp_path).read().list_trials()
        assert (trial_log.trials[1].run_id, trial_log.trials[1].metrics) == ("abc", {"loss": 0.1})
