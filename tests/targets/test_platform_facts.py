"""What each platform does that a manifest's parser does not show."""

import pytest

from tests.support.folder import SAGEMAKER
from tests.support.operators import pod_templates

NOT_SPOT = {"key": "karpenter.sh/capacity-type", "operator": "NotIn", "values": ["spot"]}
NFS = {"mounts": {"DATA": "nfs://10.0.0.2/data"}}
PSC = {"patch": {"pscInterfaceConfig": {"networkAttachment": "a"}}}


def placed(folder, gpu="L4:1", spot=False, **k8s):
    folder.job(resources={"gpu": gpu}, spot=spot, k8s={"provider": "eks", **k8s})
    [pod] = pod_templates(folder.documents("k8s"))
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = [
        term
        for each in required.values()
        for term in each["nodeSelectorTerms"][0]["matchExpressions"]
    ]
    return pod["spec"].get("nodeSelector"), terms, pod["metadata"].get("annotations")


def test_the_three_kinds_of_eks_node(folder):
    stays = {"karpenter.sh/do-not-disrupt": "true"}
    assert placed(folder) == ({"karpenter.k8s.aws/instance-gpu-name": "l4"}, [NOT_SPOT], stays)
    auto = {"eks.amazonaws.com/instance-gpu-name": "l4", "karpenter.sh/capacity-type": "spot"}
    assert placed(folder, spot=True, node_kind="auto_mode") == (auto, [], stays)
    types = {
        "key": "node.kubernetes.io/instance-type",
        "operator": "In",
        "values": ["p5e.48xlarge", "p5en.48xlarge"],
    }
    group = placed(folder, "H200:8", spot=True, node_kind="node_group")
    assert group == ({"eks.amazonaws.com/capacityType": "SPOT"}, [types], None)


def test_an_instance_type_needs_no_label_of_karpenters(folder):
    assert placed(folder, instance_type="g6.12xlarge")[0] == {
        "node.kubernetes.io/instance-type": "g6.12xlarge"
    }
    assert folder.rules("k8s", "resources.gpu=L4:8") == ["machine-unfit"]
    assert folder.rules("k8s", "k8s.instance_type=g6.12xlrge") == ["unknown-machine"]
    assert folder.rules("k8s", "k8s.instance_type=rack-7", "~k8s.provider") == []


def test_a_job_that_chooses_its_capacity_is_left_alone(folder):
    assert placed(folder, node_selector={"karpenter.sh/capacity-type": None})[1] == []
    assert placed(folder, annotations={"karpenter.sh/do-not-disrupt": None})[2] is None


@pytest.mark.parametrize(("way", "word"), [("prefer", "preferred"), ("require", "required")])
def test_topology(folder, way, word):
    annotations = placed(folder, queue="q", topology={way: "acme.io/rack"})[2]
    assert annotations[f"kueue.x-k8s.io/podset-{word}-topology"] == "acme.io/rack"


@pytest.mark.parametrize(
    ("target", "keys", "rule"),
    [
        ("vertex", {"image": "ghcr.io/acme/a:1"}, "image-registry"),
        ("vertex", {"image": "us-docker.pkg.dev/acme/images/a:1"}, None),
        ("vertex", {"image": "eu.gcr.io/acme/a:1"}, None),
        ("vertex", {"resources": {"gpu": "H100:4"}}, "machine-availability"),
        ("vertex", {"resources": {"gpu": "H100:4"}, "spot": True}, None),
        ("vertex", {"resources": {"gpu": "B200:8"}, "vertex": {"disk_type": "pd-ssd"}}, "vertex-setting"),
        ("vertex", {**NFS, "vertex": PSC}, None),
        ("vertex", {"mounts": {"DATA": "nfs://filer/data"}, "vertex": PSC}, "mount"),
        ("azureml", {"timeout": "21d"}, None),
        ("azureml", {"timeout": "8d", "spot": True}, "timeout-too-long"),
        ("azureml", {"mounts": {"DATA": "wasbs://sets@acme.blob.core.windows.net/a/"}}, None),
        ("azureml", {"mounts": {"OUT": {"uri": "abfss://a@acme.dfs.core.windows.net/", "writable": True}}}, "mount"),
        ("k8s", {"k8s": {"kind": "pytorchjob", "queue": "q"}}, "queue-unsupported"),
        ("k8s", {"framework": "tensorflow", "k8s": {"kind": "tfjob", "queue": "q"}}, "queue-unsupported"),
        ("k8s", {"framework": "ray", "nodes": "2:4", "k8s": {"queue": "q", "annotations": {"kueue.x-k8s.io/elastic-job": "true"}}}, None),
        ("k8s", {"framework": "ray", "resources": {"memory": "1Gi"}}, "head-too-small"),
        ("k8s", {"framework": "ray", "resources": {"memory": "1Gi"}, "roles": {"head": {"resources": {"memory": "4Gi"}}}}, None),
        ("k8s", {"framework": "mpi", "nodes": 2, "spot": True, "k8s": {"provider": "gke"}}, "restarts-ignored"),
        ("k8s", {"nodes": 2, "k8s": {"patch": [{"op": "add", "path": "/spec/template/spec/hostNetwork", "value": True}]}}, "host-network"),
        ("k8s", {"nodes": 2, "k8s": {"pod_patch": {"spec": {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}}}}, None),
        ("k8s", {"k8s": {"pod_patch": {"spec": {"hostNetwork": True}}}}, None),
        ("k8s", {"k8s": {"topology": {"prefer": "acme.io/rack"}}}, "setting-ignored"),
        ("k8s", {"k8s": {"queue": "q", "topology": {"prefer": "a", "require": "b"}}}, "invalid-value"),
        ("k8s", {"k8s": {"queue": "q", "topology": {"prefer": "a rack"}}}, "label"),
        ("k8s", {**NFS, "k8s": {"pod_security": "restricted"}}, "mount"),
        ("slurm", {"slurm": {"container": "none", "options": {"signal": "USR1@120"}}}, "suspicious-word"),
        ("slurm", {"framework": "custom", "slurm": {"container": "none", "options": {"signal": "USR1@120"}}}, None),
    ],
)  # fmt: skip
def test_a_rule_of_the_platform(folder, target, keys, rule):
    folder.job(**keys)
    assert folder.rules(target) == [rule] * bool(rule)


@pytest.mark.parametrize(
    ("target", "keys", "text"),
    [
        ("azureml", {"resources": {"gpu": "A100-80GB:8"}}, 'shm_size: "950g"'),
        ("azureml", {"resources": {"gpu": 4}, "azureml": {"compute": "big"}}, 'shm_size: "32g"'),
        ("azureml", {"azureml": {"compute": "aks", "instance_type": "gpu-large"}}, "instance_type: gpu-large"),
        ("azureml", {"resources": {"memory": "400Gi"}}, "Standard_E64s_v3"),
        # A job that had a machine keeps it, as its quota is for that family.
        ("azureml", {"resources": {"memory": "32Gi"}}, "Standard_D8s_v3"),
        ("sagemaker", {"resources": {"gpu": "H200:8"}, "sagemaker": SAGEMAKER}, "ml.p5en.48xlarge"),
        ("k8s", {"resources": {"gpu": "GB200:4"}, "k8s": {"provider": "gke"}}, "value: arm64"),
        ("slurm", {"resources": {"gpu": 1}, "slurm": {"container": "pyxis"}}, "NVIDIA_DRIVER_CAPABILITIES=compute,utility"),
    ],
)  # fmt: skip
def test_what_the_platform_must_be_told(folder, target, keys, text):
    folder.job(**keys)
    assert text in next(iter(folder.files(target).values()))


def test_a_rayjobs_submitter_is_admitted_where_its_head_is(folder):
    patches = {
        "pod_patch": {"spec": {"securityContext": {"runAsUser": 7}}},
        "container_patch": {"securityContext": {"privileged": True, "runAsGroup": 8}},
    }
    folder.job(framework="ray", k8s=patches)
    submitter = folder.document("k8s")["spec"]["submitterPodTemplate"]["spec"]
    assert submitter["securityContext"] == {"runAsUser": 7}
    assert submitter["containers"][0]["securityContext"] == {"runAsGroup": 8}


@pytest.mark.parametrize(
    "own",
    [
        {"node_selector": {"team": "cheap"}},
        {"pod_patch": {"spec": {"nodeSelector": {"karpenter.sh/capacity-type": "spot"}}}},
    ],
)
def test_a_jobs_own_choice_of_nodes_may_be_of_spot_ones(folder, own):
    folder.job(k8s={"provider": "eks", **own})
    [pod] = pod_templates(folder.documents("k8s"))
    [way] = pod["spec"]["affinity"]["nodeAffinity"]
    assert way.startswith("preferred")


def test_the_restricted_level_covers_a_patchs_containers(folder):
    sidecar = {"name": "proxy", "image": "proxy"}
    k8s = {"pod_security": "restricted", "pod_patch": {"spec": {"initContainers": [sidecar]}}}
    folder.job(k8s=k8s)
    [pod] = pod_templates(folder.documents("k8s"))
    assert pod["spec"]["initContainers"][0]["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    folder.job(k8s={**k8s, "container_patch": {"securityContext": {"privileged": True}}})
    assert folder.rules("k8s") == ["patch"]
