"""The chart on a real control plane, and its pods as real processes."""

import base64
import contextlib
import json
import shutil
import socket
import ssl

import pytest
import yaml

from tests.e2e.harness import Process, wait_for
from tests.models import scripted_model_path

from .control_plane import ControlPlane
from .kubelet import NODE_ADDRESS, Kubelet, secret_files
from .tools import CHART, assert_flags_exist, attempt, run, tool

GPUS = {"a": "amd.com/gpu", "b": "amd.com/gpu", "c": "nvidia.com/gpu", "d": "nvidia.com/gpu"}
OPERATORS = {
    "cert-manager.io": ["Certificate", "Issuer"],
    "monitoring.coreos.com": ["PrometheusRule", "ServiceMonitor"],
}
SCRIPT = ["Hello", " from", " a", " pod."]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    tool("helm")
    with contextlib.closing(ControlPlane(tmp_path_factory.mktemp("plane"))) as plane:
        plane.start()
        for name, gpu in GPUS.items():
            room = {"cpu": "32", "memory": "128Gi", "pods": "100", gpu: "1"}
            labels = {"kubernetes.io/hostname": name}
            plane.create("/api/v1/nodes", name, labels, status={"allocatable": room})
        for number in range(20):
            disk = {"capacity": {"storage": "1Ti"}, "accessModes": ["ReadWriteOnce"]}
            disk["hostPath"] = {"path": "/unused"}
            plane.create("/api/v1/persistentvolumes", f"disk-{number}", spec=disk)
        plane.create("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", handler="nvidia")
        for group, kinds in OPERATORS.items():
            for kind in kinds:
                define_kind(plane, group, kind)
        yield plane


def define_kind(plane, group, kind):
    """With any fields: the operators' own schemas are not at hand."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    plane.create(path, f"{plural}.{group}", spec=spec)
    wait_for(lambda: plane.call("GET", f"/apis/{group}/v1/{plural}")[0] == 200, plural)


def claim_models(namespace):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "200Gi"}}}
    namespace.plane.create(namespace.path("persistentvolumeclaims"), "models", spec=spec)
    return {"persistentVolumeClaim": {"claimName": "models"}}


def placed(namespace, component, count):
    """The pods, once the API server has admitted them and the scheduler has placed them."""

    def find():
        pods = [pod["spec"] for pod in namespace.pods(component) if pod["spec"].get("nodeName")]
        return len(pods) == count and pods

    pods = wait_for(find, f"{count} {component} pods")
    (container,) = pods[0]["containers"]
    assert_flags_exist(container["command"][1], container["args"])
    return pods


def test_the_chart_passes_lint():
    run("helm", "lint", "--strict", CHART)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("worker.replica=3", "'replica' not allowed"),
        ("worker.gpu=intel", "/worker/gpu"),
        ("model.hub=", "set model.hub or model.file"),
        ("model.file=model.gguf", "need a model.volume"),
        ("tls.source=existingSecret", "tls.existingSecret must name a Secret"),
        ("ingress.enabled=true", "ingress.host must name"),
    ],
)
def test_bad_values_are_refused(setting, cause):
    result = attempt("helm", "template", CHART, "--set", setting)
    assert result.returncode != 0 and cause in result.stderr


@pytest.mark.parametrize(
    ("api_key", "scraped", "monitors"),
    [
        ({}, True, True),
        ({"value": "one"}, True, True),
        ({"existingSecret": "keys"}, True, False),
        ({"enabled": False}, True, False),
        ({}, False, False),
    ],
)
def test_only_the_one_key_that_prometheus_sends_is_made_a_monitor_key(api_key, scraped, monitors):
    values = {"apiKey": api_key, "monitoring": {"serviceMonitor": {"enabled": scraped}}}
    only = ("--show-only", "templates/coordinator.yaml")
    text = run("helm", "template", CHART, *only, "-f", "-", input=json.dumps(values))
    (deployment,) = (m for m in yaml.safe_load_all(text) if m["kind"] == "Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert_flags_exist("serve", container["args"])
    assert ("--monitor-key-file=/etc/shoal/access/api-key" in container["args"]) == monitors


def test_the_settings_of_several_models_are_those_that_the_server_reads(shoal):
    path = str(scripted_model_path(SCRIPT))
    models = {"a": {"model": path, "pinned": True}, 'b "1.5"': {"model": path, "ctx-size": 1024}}
    text = run("helm", "template", CHART, "-f", "-", input=json.dumps({"models": models}))
    by_kind = {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text)}
    (container,) = by_kind["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert "--config=/etc/shoal/models/models.toml" in container["args"]
    assert not any(flag.startswith("--hf-repo") for flag in container["args"])

    (config := shoal.folder / "models.toml").write_text(by_kind["ConfigMap"]["data"]["models.toml"])
    listed = shoal.serve("--config", config).get("/v1/models").json["data"]
    assert [(each["id"], each["status"]["value"], each["context_length"]) for each in listed] == [
        ("a", "loaded", 8192),
        ('b "1.5"', "unloaded", 1024),
    ]


def test_the_defaults_install_under_the_restricted_level(plane):
    namespace = plane.namespace("defaults")
    namespace.deploy()
    placed(namespace, "coordinator", 1)
    first, second = placed(namespace, "worker", 2)
    assert first["nodeName"] != second["nodeName"]

    # The level is really in force.
    del first["securityContext"]["seccompProfile"]
    status, text = plane.call(
        "POST", namespace.path("pods"), {"metadata": {"name": "x"}, "spec": first}
    )
    assert status == 403 and b"violates PodSecurity" in text

    def selected(selector):
        query = ",".join(f"{key}={value}" for key, value in selector["matchLabels"].items())
        return len(namespace.get(f"pods?labelSelector={query}")["items"])

    policy = namespace.get("networkpolicies/shoal-worker", "networking.k8s.io/v1")["spec"]
    assert selected(policy["podSelector"]) == 2
    assert [selected(peer["podSelector"]) for peer in policy["ingress"][0]["from"]] == [1, 2]
    budget = namespace.get("poddisruptionbudgets/shoal-worker", "policy/v1")["spec"]
    assert selected(budget["selector"]) == 2


@pytest.mark.parametrize(
    ("example", "nodes", "image"), [("strix-halo", "ab", "-rocm"), ("nvidia", "cd", "-cuda")]
)
def test_an_example_puts_a_worker_on_each_gpu(plane, example, nodes, image):
    namespace = plane.namespace(example)
    claim_models(namespace)
    namespace.deploy({}, "-f", CHART / f"examples/{example}.yaml")
    placed(namespace, "coordinator", 1)
    workers = placed(namespace, "worker", 2)
    assert sorted(pod["nodeName"] for pod in workers) == list(nodes)
    (container,) = workers[0]["containers"]
    assert container["resources"]["limits"][GPUS[nodes[0]]] == "1"
    assert container["image"].endswith(image)


def test_the_optional_parts_install(plane):
    namespace = plane.namespace("options")
    on = {"enabled": True}
    values = {
        "image": {"pullSecrets": ["registry"]},
        "model": {"hubTokenSecret": "hub", "volume": claim_models(namespace), "onWorkers": True},
        "tls": {"source": "certManager"},
        "apiKey": {"existingSecret": "keys"},
        "worker": {"cache": {"persistent": False}},
        "networkPolicy": {"apiFrom": [{"namespaceSelector": {}}]},
        "ingress": {**on, "host": "llm.example.com", "className": "any", "tlsSecret": "web"},
        "monitoring": {"serviceMonitor": on, "alerts": on, "dashboard": on},
    }
    namespace.deploy(values)
    volumes = placed(namespace, "worker", 2)[0]["volumes"]
    certificate = namespace.get("certificates/shoal", "cert-manager.io/v1")["spec"]
    assert [v["secret"]["secretName"] for v in volumes if "secret" in v] == [
        certificate["secretName"]
    ]
    assert certificate["dnsNames"] == ["shoal"]
    assert namespace.get(f"issuers/{certificate['issuerRef']['name']}", "cert-manager.io/v1")

    monitor = namespace.get("servicemonitors/shoal", "monitoring.coreos.com/v1")["spec"]
    labels = namespace.get("services/shoal")["metadata"]["labels"]
    assert monitor["selector"]["matchLabels"].items() <= labels.items()
    assert monitor["endpoints"][0]["authorization"]["credentials"]["name"] == "keys"
    rules = namespace.get("prometheusrules/shoal", "monitoring.coreos.com/v1")["spec"]
    assert all('namespace="options"' in rule["expr"] for rule in rules["groups"][0]["rules"])
    run("promtool", "check", "rules", "/dev/stdin", input=yaml.safe_dump(rules))
    dashboard = namespace.get("configmaps/shoal-dashboard")["data"]["shoal.json"]
    assert dashboard == (CHART / "files/dashboard.json").read_text()

    namespace.deploy(
        {"tls": {"source": "none"}, "apiKey": {"enabled": False}, "worker": values["worker"]}
    )
    secrets = [secret["metadata"]["name"] for secret in namespace.get("secrets")["items"]]
    assert all(name.startswith("sh.helm") for name in secrets)


class Release:
    """A release whose pods run."""

    def __init__(self, kubelet):
        self.kubelet, self.namespace = kubelet, kubelet.namespace
        self.scheme = "http"

    def secrets(self):
        return {**secret_files(self.namespace, "shoal-tls"), "key": self.key()}

    def key(self):
        return secret_files(self.namespace, "shoal-api-key")["api-key"].decode()

    def request(self, path, body=None, key=None):
        """Through the Service's endpoint."""
        (address,) = self.kubelet.names["shoal"]
        headers = {"Authorization": f"Bearer {key or self.key()}"}
        url = f"{self.scheme}://{address}:8080{path}"
        status, text = self.kubelet.request(url, body and json.dumps(body), headers)
        return status, json.loads(text)

    def settle(self, workers):
        """Waits for the rollout, and for a plan over just the workers that there are now."""

        def settled():
            for path, count in (
                ("statefulsets/shoal-worker", workers),
                ("deployments/shoal-coordinator", 1),
            ):
                kept = self.namespace.get(path, "apps/v1")
                status = kept["status"]
                counts = {
                    status.get(key) for key in ("replicas", "readyReplicas", "updatedReplicas")
                }
                if status["observedGeneration"] != kept["metadata"]["generation"] or counts != {
                    count
                }:
                    return False
            if self.kubelet.names.get("shoal") != [self.kubelet.pod("shoal-coordinator").address]:
                return False
            pods = [pod for pod in self.kubelet.pods.values() if "worker" in pod.name]
            states = {w["address"]: w["state"] for w in self.request("/cluster")[1]["workers"]}
            return states == {f"{pod.address}:50052": "ready" for pod in pods}

        self.kubelet.run_until(settled, f"a plan over {workers} workers")
        chat = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
        chat["chat_template_kwargs"] = {"enable_thinking": False}
        status, reply = self.request("/v1/chat/completions", chat)
        assert status == 200 and reply["choices"][0]["message"]["content"] == "".join(SCRIPT), reply

    def helm_test(self):
        command = [tool("helm"), "test", "shoal", "--namespace", self.namespace.name]
        helm = Process(command, self.namespace.plane.env, self.kubelet.folder / "helm-test.log")
        try:
            self.kubelet.run_until(lambda: helm.popen.poll() is not None, "helm test")
        finally:
            status = helm.stop()
        assert status == 0, helm.log
        assert (
            json.loads(self.kubelet.pod("shoal-test").process.log)["usage"]["completion_tokens"] > 0
        )


@pytest.fixture
def release(plane, tmp_path):
    with contextlib.closing(Kubelet(plane.namespace("live"), tmp_path)) as kubelet:
        yield Release(kubelet)


def test_a_release_answers_through_upgrades_scaling_and_new_addresses(release, shoal, tmp_path):
    kubelet, namespace = release.kubelet, release.namespace

    # While the download hangs, the coordinator is live and the workers are ready.
    with kubelet.network.entered():
        hub = socket.create_server((NODE_ADDRESS, 8000))
    with hub:
        env = {"HF_ENDPOINT": f"http://{NODE_ADDRESS}:8000", "HF_HUB_DOWNLOAD_TIMEOUT": "600"}
        namespace.deploy(
            {"coordinator": {"env": [{"name": k, "value": v} for k, v in env.items()]}}
        )
        coordinator = kubelet.run_until(lambda: kubelet.pod("shoal-coordinator"), "the coordinator")
        hub.settimeout(60)
        with hub.accept()[0] as download:
            assert b"Qwen3.5" in download.recv(4096)
            kubelet.run_until(lambda: len(kubelet.names.get("shoal-worker", [])) == 2, "workers")
            worker = kubelet.pod("shoal-worker-0")
            kubelet.run_until(lambda: worker.passes("readinessProbe"), "a ready worker")
            assert coordinator.passes("livenessProbe") and not coordinator.passes("readinessProbe")

            made = release.secrets()
            shutil.copy(scripted_model_path(SCRIPT), kubelet.claim("models") / "model.gguf")
            values = {
                "model": {"file": "model.gguf", "volume": claim_models(namespace)},
                "coordinator": {"args": ["--split=layers", "--ctx-size=1024"]},
            }
            namespace.deploy(values)
            release.settle(2)
    assert release.secrets() == made
    assert release.request("/v1/models", key="wrong")[0] == 401
    release.helm_test()

    # The worker's port speaks TLS, under the generated CA.
    context = ssl.create_default_context(cadata=made["ca.crt"].decode())
    context.set_alpn_protocols(["h2"])
    with kubelet.network.entered(), socket.create_connection((worker.address, 50052), 60) as link:
        context.wrap_socket(link, server_hostname="shoal").close()

    coordinator = kubelet.pod("shoal-coordinator")
    for count in 3, 2:
        namespace.deploy({**values, "worker": {"replicas": count}})
        release.settle(count)
    namespace.plane.api("DELETE", namespace.path("pods/shoal-worker-0"))
    kubelet.run_until(lambda: kubelet.pod("shoal-worker-0") not in (None, worker), "a new pod")
    release.settle(2)
    assert kubelet.pod("shoal-coordinator") is coordinator

    # Every pod is replaced, for certificates of the user's own and HTTPS.
    assert shoal.run("certs", "--out", tmp_path / "own").returncode == 0
    files = {
        name: (tmp_path / "own" / name).read_bytes() for name in ("ca.crt", "tls.crt", "tls.key")
    }
    data = {name: base64.b64encode(contents).decode() for name, contents in files.items()}
    namespace.plane.create(namespace.path("secrets"), "own", data=data)
    values["coordinator"]["httpsSecret"] = "own"
    namespace.deploy({**values, "tls": {"source": "existingSecret", "existingSecret": "own"}})
    release.scheme = "https"
    release.settle(2)
    assert release.key() == made["key"]
