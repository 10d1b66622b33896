"""What `plan` calls refused is what a real API server refuses."""

import json
import secrets

import pytest

from tests.support.folder import commit_all
from tests.support.matrix import PLACES, frameworks_on, plain

SUSPENDED = {"patch": {"spec": {"suspend": True}}}
CHANGES = {
    "argument": {"args": {"lr": 2}},
    "image": {"image": "acme/train:2"},
    "variable": {"env": {"A": "1"}},
    "label": {"labels": {"team": "a"}},
    "description": {"description": "Another."},
    "nodes": {"nodes": 4},
    "memory": {"resources": {"memory": "8Gi"}},
    "timeout": {"timeout": "2h"},
    "no-timeout": {"timeout": None},
    "restarts": {"max_restarts": 5},
    "no-restarts": {"max_restarts": 0},
    "grace": {"grace": "5m"},
    "queue": {"k8s": {"queue": "q"}},
    "selector": {"k8s": {"node_selector": {"pool": "b"}}},
    "annotation": {"k8s": {"patch": {"metadata": {"annotations": {"a": "b"}}}}},
    "default": {"k8s": {"pod_patch": {"spec": {"dnsPolicy": "ClusterFirst"}}}},
}
OF_A_JOB = {
    "suspend": ({}, {"k8s": SUSPENDED}),
    "ttl": ({}, {"k8s": {"patch": {"spec": {"ttlSecondsAfterFinished": 60}}}}),
    "range": ({"nodes": "2:4"}, {"nodes": "2:6"}),
    "waiting": ({"k8s": SUSPENDED}, {"k8s": SUSPENDED | {"node_selector": {"pool": "b"}}}),
    "waiting-image": ({"k8s": SUSPENDED}, {"k8s": SUSPENDED, "image": "acme/train:2"}),
    "code": ({"ship_code": True, "code": "../one"}, {"ship_code": True, "code": "../two"}),
    "hashed": ({"k8s": {"hash_suffix": True}}, {"k8s": {"hash_suffix": True}, "args": {"lr": 2}}),
}


@pytest.mark.parametrize("place", [place for place in PLACES if place.startswith("k8s:")])
def test_the_server_refuses_what_plan_says(api_server, folder, place):
    namespace = f"plan-{secrets.token_hex(4)}"
    base = plain(frameworks_on(place)[0], place)
    base |= {"args": {"lr": 1}, "timeout": "1h", "max_restarts": 2}
    cases = {name: ({}, change) for name, change in CHANGES.items()}
    cases |= OF_A_JOB if place == "k8s:job" else {}
    folder.write({"dcompile.yaml": "targets: [k8s]", "one/a.py": "1", "two/a.py": "2"})

    def apply(*options):
        status, _, err = folder.cli("build")
        assert status == 0, err
        return api_server.kubectl("apply", *options, "-R", "-f", str(folder / "rendered/k8s"))

    def write(side):
        for name, pair in cases.items():
            section = {**base["k8s"], "namespace": namespace, **pair[side].get("k8s", {})}
            folder.job(file=f"jobs/{name}.yaml", name=name, **base | pair[side] | {"k8s": section})

    assert api_server.kubectl("create", "namespace", namespace)[0]
    write(0)
    created, message = apply()
    assert created, message
    commit_all(folder.path)
    write(1)
    _, message = apply("--dry-run=server")
    errors = (line for line in message.split("Error from server")[1:])
    refused = {name for text in errors for name in cases if f"/{name}/manifest.yaml" in text}
    rows = [
        line.split("|") for line in folder.cli("plan", "--output-format=markdown").out.split("\n")
    ]
    said = {row[3].strip() for row in rows if len(row) > 7 and "Kubernetes will refuse" in row[7]}
    assert said == refused, message
    planned = json.loads(folder.cli("plan", "--output-format=json").out)
    assert refused <= {each["name"] for each in planned if each["applies"] is False}
    if place in ("k8s:job", "k8s:trainjob"):
        assert "nodes" in refused
        assert "annotation" not in refused
