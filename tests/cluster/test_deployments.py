import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"


@pytest.mark.parametrize(
    "script", [*sorted(CLUSTER.glob("*.sh")), *sorted(ROOT.glob(".ci/*"))], ids=lambda path: path.name
)
def test_scripts_pass_shellcheck(script):
    program = shutil.which("shellcheck", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if not program:
        pytest.skip("shellcheck is not installed")
    subprocess.run([program, script], check=True)
    assert os.access(script, os.X_OK)


def test_the_launcher_file_passes_rays_schema():
    config = prepare_config(yaml.safe_load((CLUSTER / "aws.yaml").read_text()))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    assert "--gpus all" in config["docker"]["worker_run_options"]
    assert "--gpus all" not in config["docker"]["run_options"] + config["docker"]["head_run_options"]
    worker = config["available_node_types"]["gpu"]
    assert worker["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert (worker["min_workers"], worker["resources"]["GPU"]) == (0, 1)


def ray_job():
    return next(
        each
        for each in yaml.safe_load_all((CLUSTER / "kuberay.yaml").read_text())
        if each["kind"] == "RayJob"
    )


def test_the_kuberay_job_has_a_token_a_lasting_home_and_the_ray_of_the_image():
    cluster = ray_job()["spec"]["rayClusterSpec"]
    assert (cluster["authOptions"]["mode"], cluster["autoscalerOptions"]["version"]) == ("token", "v2")
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    pod = cluster["headGroupSpec"]["template"]["spec"]
    (head,) = pod["containers"]
    (home,) = [each["value"] for each in head["env"] if each["name"] == "CONFSHAPE_HOME"]
    (volume,) = [each["name"] for each in head["volumeMounts"] if each["mountPath"] == home]
    assert [each for each in pod["volumes"] if each["name"] == volume and "persistentVolumeClaim" in each]


def strict(schema):
    """Kubernetes drops a key that the schema lacks, so a misspelt one would otherwise pass."""
    if not isinstance(schema, dict):
        return schema
    closed = (
        {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    )
    return closed | {key: strict(value) for key, value in schema.items()}


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD does not name ray.io_rayjobs.yaml")
def test_the_kuberay_job_passes_its_crd():
    versions = yaml.safe_load(Path(os.environ["KUBERAY_CRD"]).read_text())["spec"]["versions"]
    (schema,) = [each["schema"]["openAPIV3Schema"] for each in versions if each["name"] == "v1"]
    jsonschema.Draft4Validator(strict(schema)).validate(ray_job())


STAND_INS = {
    "scontrol": "printf 'one\\ntwo\\nthree\\n'",
    "srun": 'export NODE=${3#*=}; shift 4; exec "$@"',
    "ray": 'echo "$RAY_AUTH_MODE $RAY_AUTH_TOKEN $$ $*" >"$NODE.node"; exec sleep 600',
    "python": 'until [ "$(cat ./*.node 2>/dev/null | wc -l)" = "$3" ]; do sleep 0.05; done',
    "confshape": 'trap "sleep 0.2; exit 130" TERM; echo "$RAY_AUTH_TOKEN $*"\n'
    '[ -z "$STATUS" ] || exit "$STATUS"; while :; do sleep 0.05; done',
}


@pytest.mark.parametrize("status", [0, 2, None])
def test_the_slurm_script_passes_on_the_sweeps_status_and_ends_its_nodes(tmp_path, status):
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "SLURM_JOB_ID": "1230042",
        "SLURM_JOB_NODELIST": "any",
        "SLURM_CPUS_PER_TASK": "3",
        "SLURM_SUBMIT_DIR": str(ROOT),
        "STATUS": "" if status is None else str(status),
    }
    command = [CLUSTER / "slurm.sh", "my sweep.yaml", "--json"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as job:
        token, arguments = job.stdout.readline().strip().split(" ", 1)
        if status is None:
            job.send_signal(signal.SIGTERM)
        assert job.wait(60) == (130 if status is None else status)
    assert re.fullmatch("[0-9a-f]{64}", token)
    assert arguments == "run my sweep.yaml --json --address one:20042"
    for node, role in (("one", "--head"), ("two", "--address=one:20042"), ("three", "--address=one:20042")):
        mode, own_token, pid, *options = (tmp_path / f"{node}.node").read_text().split()
        assert (mode, own_token) == ("token", token)
        assert {role, "--num-cpus=3", "--disable-usage-stats"} <= set(options)
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
