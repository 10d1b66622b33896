"""Every framework on every target and kind, in a plain form and with all that it can take."""

from tests.support.folder import SAGEMAKER

YES, ONE, NO = "yes", "one node only", "no"
FRAMEWORKS = ["pytorch", "deepspeed", "mpi", "tensorflow", "ray", "jax", "custom"]
# What is promised, with a column for each of FRAMEWORKS. It is spelled out here, so that a cell
# cannot be lost or gained unnoticed. MPI needs a platform that starts ranks on the other nodes, or
# ssh between them. An operator's kind runs the frameworks whose variables the operator sets.
SUPPORT = {
    "vertex":         (YES, YES, ONE, YES, YES, YES, YES),
    "azureml":        (YES, YES, YES, YES, YES, YES, YES),
    "hostfile":       (YES, YES, YES, YES, YES, YES, YES),
    "slurm":          (YES, YES, YES, YES, YES, YES, YES),
    "sagemaker":      (YES, YES, ONE, YES, YES, YES, YES),
    "k8s:job":        (YES, YES, ONE, YES, YES, YES, YES),
    "k8s:jobset":     (YES, YES, ONE, YES, YES, YES, YES),
    "k8s:pytorchjob": (YES, YES, NO,  NO,  NO,  YES, YES),
    "k8s:tfjob":      (NO,  NO,  NO,  YES, NO,  NO,  NO),
    "k8s:mpijob":     (NO,  NO,  YES, NO,  NO,  NO,  NO),
    "k8s:rayjob":     (NO,  NO,  NO,  NO,  YES, NO,  NO),
    "k8s:elasticjob": (YES, YES, NO,  NO,  NO,  NO,  NO),
    "k8s:trainjob":   (YES, YES, NO,  NO,  NO,  YES, YES),
}  # fmt: skip
PLACES = list(SUPPORT)
TARGETS = list(dict.fromkeys(place.partition(":")[0] for place in PLACES))
CELLS = [(framework, place) for framework in FRAMEWORKS for place in PLACES]

_OWN = {
    "pytorch": {"launcher_args": ["--tee=3"]},
    "deepspeed": {"deepspeed": {"config": {"train_micro_batch_size_per_gpu": 4, "lr": 1e-5}}},
    "tensorflow": {"roles": {"parameter_server": {"replicas": 2}}},
    "ray": {
        "roles": {"head": {"env": {"ON_HEAD": "1"}}},
        "ray": {"port": 6380, "dashboard_port": 8266, "head_args": "--resources '{\"a\": 1}'"},
    },
}


def target_of(place):
    return place.partition(":")[0]


def plain(framework, place, nodes=2):
    kind = {"k8s": {"kind": place[4:]}} if place.startswith("k8s:") else {}
    own = {"sagemaker": SAGEMAKER} if place == "sagemaker" else {}
    return {"framework": framework, "nodes": nodes, "hosts": "h[1-9]", **kind, **own}


def laden(framework, place):
    job = plain(framework, place, 3)
    k8s = {
        "namespace": "ml",
        "provider": "gke",
        "queue": "q",
        "service_account": "trainer",
        "priority_class": "high",
        "image_pull_secrets": ["pull"],
        "annotations": {"a.io/b": "1"},
        "tolerations": [{"key": "a", "value": "b"}],
        "node_selector": {"on": "08"},
        "container_patch": {"securityContext": {"runAsUser": 1000}},
        "pod_patch": {"spec": {"hostIPC": True}},
    }
    data = {
        "vertex": "gs://a/b",
        "azureml": "azureml:d:1",
        "k8s": "pvc://c/d",
        "sagemaker": "s3://a/b",
        "uri": "/data",
    }
    out = {
        "azureml": "azureml://datastores/d/paths/o",
        "vertex": "nfs://10.0.0.2/o",
        "k8s": "nfs://n/o",
        "sagemaker": "s3://a/o",
        "uri": "/o",
    }
    return {
        **job,
        **_OWN.get(framework, {}),
        "description": "y\n\U0001f680",
        "workdir": "/work",
        "args": ["$DATA", "$(X) 'q' \U0001f680", "y"],
        "env": {"A": "1e3", "B": "", "C": "$$"},
        "setup": "export D=$(date)",
        "resources": {"gpu": "T4:4", "cpu": 8, "memory": "32Gi", "disk": "200Gi", "shm": "1Gi"},
        "timeout": "1h",
        "spot": True,
        "labels": {"n": "012"},
        "max_restarts": 2,
        "mounts": {
            "DATA": data,
            "OUT": {**out, "writable": True},
        },
        "secrets": {"TOKEN": {"name": "t", "fetch": "self"}},
        "vertex": {"project": "acme", "network": "projects/1/global/networks/n"},
        "azureml": {"key_vault": "vault"},
        "slurm": {"container": "apptainer", "partition": "main", "options": {"exclusive": True}},
        "k8s": {**k8s, **job.get("k8s", {})},
    }


def frameworks_on(place, nodes=2):
    """Those that the table promises for so many nodes."""
    enough = (YES, ONE) if nodes == 1 else (YES,)
    return [name for name, cell in zip(FRAMEWORKS, SUPPORT[place], strict=True) if cell in enough]
