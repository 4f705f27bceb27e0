import ipaddress
import json
import os
import signal

import psutil
import pytest

import confshape

# Two values of `epochs` make separate batches, so some trials finish while others still train.
SLOW = {"network": "mlp", "widths": [16], "batch_size": 8, "epochs": {"values": [20, 21, 22, 23, 24, 25]}}


def start_and_wait_for_a_result(user):
    process = user.start("run", user.write("s", parameters=SLOW), "--json")
    user.wait_for(
        lambda: (
            process.poll() is not None or any(s["complete"] for s in confshape.list_sweeps(home=user.home))
        )
    )
    assert process.poll() is None, process.communicate()
    return process


def stored(user):
    return {path: path.stat().st_mtime_ns for path in user.home.glob("networks/*/*.safetensors")}


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_stopped_sweep_leaves_no_process_and_continues(user, stop, status):
    process = start_and_wait_for_a_result(user)
    # A terminal sends Ctrl-C to the whole process group.
    (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
    user.finish(process, status)
    # After kill -9, two idle agents of Ray's spend a minute trying to report it before they exit.
    lingering = {"ray::DashboardAgent", "ray::RuntimeEnvAgent"} if stop == signal.SIGKILL else set()
    user.wait_for(lambda: {each.info["name"] for each in user.processes()} <= lingering, 30)
    assert user.json("show", "s")["state"] == "interrupted"
    if stop != signal.SIGKILL:
        assert {run.info.status for run in user.runs("s")[1]} == {"FINISHED", "KILLED"}

    before = stored(user)
    document = user.json("run", "s.yaml")
    assert [trial["point"]["epochs"] for trial in document["trials"]] == SLOW["epochs"]["values"]
    assert stored(user).items() > before.items()
    assert [run.info.status for run in user.runs("s")[1]] == ["FINISHED"] * 6


def test_ray_keeps_to_loopback_and_a_killed_worker_loses_no_trial(user):
    process = start_and_wait_for_a_result(user)
    family = {each.pid: each for each in user.processes()}
    sockets = [each for each in psutil.net_connections() if each.pid in family and each.status == "LISTEN"]
    assert len(sockets) >= 4
    for each in sockets:
        assert ipaddress.ip_address(each.laddr.ip.removeprefix("::ffff:")).is_loopback

    workers = [each for each in family.values() if "WorkerTrainable" in " ".join(each.cmdline())]
    workers[0].kill()
    out, err = user.finish(process)
    assert [trial["state"] for trial in json.loads(out)["trials"]] == ["complete"] * 6
    assert "A worker was lost" in err


LITTERING = """
import threading, time, ray
from confshape.execution.ray_tune.connection import connect_to_ray

def litter():
    while references:
        cycle = [references.pop(), *([] for _ in range(1000))]
        cycle.append(cycle)
        time.sleep(0.0002)

with connect_to_ray(None):
    references = [ray.put(n) for n in range(3000)]
    threading.Thread(target=litter, daemon=True).start()
print("alive")
"""


def test_garbage_on_another_thread_does_not_crash_rays_shutdown(user):
    assert user.call(program=("-c", LITTERING))[0] == "alive\n"
