"""The rendered manifests, against KubeRay's schemas and a real Kubernetes API server."""

import copy
import json
import os
import secrets
import socket
import subprocess
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest
import yaml

from repsnet.serving.application import _EVERY_DEPLOYMENT

from .driving import CHECKOUT, find_kubectl, require, require_programs, wait_for

OVERLAYS = ("cpu", "gpu")
DRAIN = "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"


def pods(tree):
    """Every pod's spec, at any depth."""
    if isinstance(tree, dict) and "containers" in tree:
        yield tree
    elif isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from pods(branch)


def ray_clusters(objects):
    places = {"RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}
    for (kind, _), found in objects.items():
        if kind.startswith("Ray"):
            yield found["spec"][places[kind]] if kind in places else found["spec"]


def closed(schema):
    """As Kubernetes reads a schema: a field that it does not list is an error."""
    if isinstance(schema.get("items"), dict):
        closed(schema["items"])
    for inner in schema.get("properties", {}).values():
        closed(inner)
        schema.setdefault("additionalProperties", False)
    return schema


def mistyped(objects):
    wrong = copy.deepcopy(objects["RayJob", "pipeline"])
    wrong["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["maxReplica"] = 2
    return wrong


@pytest.fixture(scope="module")
def crds():
    folder = Path(os.environ.get("REPSNET_TEST_CRDS") or os.devnull)
    require(folder.is_dir(), "REPSNET_TEST_CRDS, a folder with KubeRay's three definitions")
    return folder


@pytest.fixture(scope="module")
def schemas(crds):
    found = [yaml.load(path.read_bytes(), yaml.CSafeLoader)["spec"] for path in crds.glob("*.yaml")]
    return {
        (f"{crd['group']}/{served['name']}", crd["names"]["kind"]): jsonschema.Draft4Validator(
            closed(served["schema"]["openAPIV3Schema"])
        )
        for crd in found
        for served in crd["versions"]
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(scope="module")
def kubectl(crds, manifests, tmp_path_factory):
    """Runs kubectl against an API server of its own, on loopback, that knows KubeRay's kinds."""
    require_programs("etcd", "kube-apiserver", "openssl")
    folder, token, port = tmp_path_factory.mktemp("kube"), secrets.token_hex(16), free_port()
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens").write_text(f"{token},tests,1,system:masters\n")
    (folder / "config").touch()
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True)
    servers = [
        f"etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store} "
        f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers} "
        f"--initial-cluster=default={peers}",
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port} "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=. "
        "--token-auth-file=tokens --authorization-mode=RBAC --service-account-key-file=key "
        "--service-account-signing-key-file=key --service-account-issuer=tests",
    ]
    options = [f"--server=https://127.0.0.1:{port}", f"--token={token}", "--kubeconfig=config"]
    options += ["--certificate-authority=apiserver.crt", "--cache-dir=cache"]
    alone = {"cwd": folder, "env": {"PATH": os.environ["PATH"], "HOME": str(folder)}}

    def run(words, objects=()):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})
        command = [find_kubectl(), *options, *words.split()]
        return subprocess.run(command, input=listed, capture_output=True, text=True, **alone)

    def is_ready():
        assert all(server.poll() is None for server in started), (folder / "log").read_text()
        return run("get --raw /readyz").returncode == 0

    with ExitStack() as stack, (folder / "log").open("w") as log:
        started = []
        for server in servers:
            process = subprocess.Popen(server.split(), stdout=log, stderr=log, **alone)
            started.append(stack.enter_context(process))
            stack.callback(process.kill)
        wait_for(is_ready, pause=0.5)
        (folder / "crds").write_text("\n---\n".join(map(Path.read_text, crds.glob("*.yaml"))))
        accounts = [one for one in manifests["cpu"].values() if one["kind"] == "ServiceAccount"]
        for done in (
            run("apply --server-side -f crds"),
            run("apply -f -", [manifests["cpu"]["Namespace", "repsnet"]]),
            run("create serviceaccount default -n repsnet"),
            run("apply -f -", accounts),
        ):
            assert done.returncode == 0, done.stderr
        wait_for(lambda: run("get rayclusters,rayjobs,rayservices").returncode == 0)
        yield run


@pytest.mark.slow
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_manifests_pass_kuberays_schemas(manifests, schemas, overlay):
    objects = [one for one in manifests[overlay].values() if one["kind"].startswith("Ray")]
    assert sorted(one["kind"] for one in objects) == [
        "RayCluster",
        "RayJob",
        "RayJob",
        "RayService",
    ]
    for one in objects:
        schemas[one["apiVersion"], one["kind"]].validate(one)
    with pytest.raises(jsonschema.ValidationError, match="maxReplica"):
        schemas["ray.io/v1", "RayJob"].validate(mistyped(manifests[overlay]))


@pytest.mark.slow
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_api_server_accepts_the_manifests(manifests, kubectl, overlay):
    dry_run = "apply --dry-run=server --validate=strict --warnings-as-errors -f -"
    done = kubectl(dry_run, manifests[overlay].values())
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("(server dry run)") == len(manifests[overlay]) == 11
    assert "maxReplica" in kubectl(dry_run, [mistyped(manifests[overlay])]).stderr


@pytest.mark.slow
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_pod_is_valid_and_meets_the_restricted_standard(manifests, kubectl, overlay):
    """A custom resource's dry run does not look into the pods that the operator would make."""

    def create(specs):
        named = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "pod-"}}
        return kubectl("create -n repsnet --dry-run=server -f -", [named | s for s in specs])

    specs = list(pods(list(manifests[overlay].values())))
    done = create({"spec": spec} for spec in specs)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("(server dry run)") == len(specs) == 11
    assert "PodSecurity" in create([{"spec": specs[0] | {"securityContext": {}}}]).stderr


@pytest.mark.slow
def test_an_api_server_accepts_the_scheduled_job_and_its_pod(kubectl):
    job = yaml.safe_load((CHECKOUT / "k8s" / "retrain" / "cron-job.yaml").read_text())
    done = kubectl("apply -n repsnet --dry-run=server --warnings-as-errors -f -", [job])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_cluster_has_a_token_our_ray_and_room_for_its_object_store(manifests, overlay):
    clusters = list(ray_clusters(manifests[overlay]))
    assert len(clusters) == 4
    for spec in clusters:
        assert spec["authOptions"]["mode"] == "token"
        assert spec["rayVersion"] == version("ray")
        for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
            volumes = group["template"]["spec"]["volumes"]
            (volume,) = (one for one in volumes if one["name"] == "shared-memory")
            room = int(volume["emptyDir"]["sizeLimit"].removesuffix("Gi")) * 2**30
            assert int(group["rayStartParams"]["object-store-memory"]) < room
        (worker,) = spec["workerGroupSpecs"][0]["template"]["spec"]["containers"]
        assert ("nvidia.com/gpu" in worker["resources"]["limits"]) == (overlay == "gpu")


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_pod_runs_the_image_as_its_user_and_holds_no_secret(manifests, overlay):
    last_user = (CHECKOUT / "cluster" / "Dockerfile").read_text().rpartition("\nUSER ")[2]
    for spec in pods(list(manifests[overlay].values())):
        assert last_user.startswith(f"{spec['securityContext']['runAsUser']}:")
        for container in spec["containers"]:
            assert container["image"].endswith(f"/repsnet:{overlay}")
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert {one["name"] for one in container.get("env", ()) if "value" in one} <= {DRAIN}


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_a_stopped_pod_has_time_to_drain_and_a_serving_one_is_left_running(manifests, overlay):
    def drain_of(group):
        pod = group["template"]["spec"]
        (seconds,) = (one["value"] for one in pod["containers"][0]["env"] if one["name"] == DRAIN)
        assert int(seconds) < pod["terminationGracePeriodSeconds"]
        return int(seconds)

    assert drain_of(manifests[overlay]["RayCluster", "repsnet"]["spec"]["workerGroupSpecs"][0])
    service = manifests[overlay]["RayService", "model"]["spec"]["rayClusterConfig"]
    (serving,) = service["workerGroupSpecs"]
    assert drain_of(serving) > _EVERY_DEPLOYMENT["graceful_shutdown_timeout_s"]
    budget = manifests[overlay]["PodDisruptionBudget", "model"]["spec"]
    labels = serving["template"]["metadata"]["labels"] | {"ray.io/node-type": "worker"}
    assert budget["selector"]["matchLabels"].items() <= labels.items()
    assert 0 < budget["minAvailable"] < serving["minReplicas"]  # or no node could ever be drained


def test_the_gpu_service_differs_only_by_its_gpu(manifests):
    cpu, gpu = (
        yaml.safe_load(manifests[overlay]["RayService", "model"]["spec"]["serveConfigV2"])
        for overlay in OVERLAYS
    )
    (model,) = (one for one in gpu["applications"][0]["deployments"] if one["name"] == "model")
    assert model["ray_actor_options"].pop("num_gpus") == 1
    assert gpu == cpu
