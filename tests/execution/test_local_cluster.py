from contextlib import closing

import pytest

from confshape import SweepError
from confshape.execution.ray_tune import local_cluster


def test_startup_timeout_is_a_sweep_error(tmp_path, monkeypatch):
    monkeypatch.setattr(local_cluster, "_STARTUP_TIMEOUT_SECONDS", 0)
    cluster = local_cluster.LocalCluster(tmp_path, use_gpus=False)
    with closing(cluster), pytest.raises(SweepError, match="Ray did not start within 0 seconds"):
        cluster.wait_for_address()


def test_startup_failure_names_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(local_cluster, "_START_OPTIONS", ("--unknown",))
    cluster = local_cluster.LocalCluster(tmp_path, use_gpus=False)
    with closing(cluster), pytest.raises(SweepError, match=r"exit status 2: .*--unknown"):
        cluster.wait_for_address()
