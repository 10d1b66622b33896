import pytest


def pod_of(folder, *overrides):
    return folder.document("k8s", *overrides)["spec"]["template"]


def test_a_plain_job_gives_a_short_manifest(folder):
    folder.job("nodes: 2\nargs: {lr: 1e-4}")
    text = folder.files("k8s")["manifest.yaml"]
    assert len(text.splitlines()) < 60
    assert "python train.py --lr 1e-4\n" in text
    assert "ttlSecondsAfterFinished" not in text


def test_a_restart_costs_one_failure(folder):
    folder.job(nodes=3)
    limits = [folder.document("k8s", f"max_restarts={n}")["spec"]["backoffLimit"] for n in (0, 2)]
    assert limits == [0, 2]


def test_resources(folder):
    folder.job("resources: {gpu: 2, cpu: 0.5, memory: 1.5 GB, disk: 1T, shm: 512m}")
    pod = pod_of(folder)["spec"]
    assert pod["containers"][0]["resources"] == {
        "requests": {"cpu": "500m", "memory": "1536Mi", "ephemeral-storage": "1024Gi"},
        "limits": {"memory": "1536Mi", "nvidia.com/gpu": "2"},
    }
    assert pod["volumes"][0]["emptyDir"] == {"medium": "Memory", "sizeLimit": "512Mi"}


@pytest.mark.parametrize(
    ("provider", "gpu", "selector"),
    [
        (
            "gke",
            "H100:8",
            {
                "cloud.google.com/gke-accelerator": "nvidia-h100-80gb",
                "cloud.google.com/gke-spot": "true",
            },
        ),
        (
            "eks",
            "A100:2",
            {"karpenter.k8s.aws/instance-gpu-name": "a100", "karpenter.sh/capacity-type": "spot"},
        ),
        (
            "aks",
            "T4:2",
            {
                "node.kubernetes.io/instance-type": "Standard_NC64as_T4_v3",
                "kubernetes.azure.com/scalesetpriority": "spot",
            },
        ),
    ],
)
def test_the_provider_selects_the_model_and_spot(folder, provider, gpu, selector):
    folder.job(spot=True, resources={"gpu": gpu}, k8s={"provider": provider})
    pod = pod_of(folder)["spec"]
    assert pod["nodeSelector"] == selector
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == gpu[-1]
    assert folder.rules("k8s") == []
    assert folder.rules("k8s", "~k8s") == ["spot-ignored", "gpu-model-ignored"]


def test_patches_merge_named_items_and_change_nothing_else(folder):
    folder.job("""
        env: {A: "1"}
        k8s:
          container_patch: {env: [{name: A, value: "2"}, {name: B, value: "3"}], tty: true}
          pod_patch: {spec: {volumes: [{name: more, emptyDir: {}}], subdomain: null}}
          patch: [{op: add, path: /spec/suspend, value: true}]
    """)
    job = folder.document("k8s")
    pod = job["spec"]["template"]["spec"]
    env = {item["name"]: item["value"] for item in pod["containers"][0]["env"]}
    assert (env["A"], env["B"], env["NNODES"]) == ("2", "3", "1")
    assert [volume["name"] for volume in pod["volumes"]] == ["shm", "more"]
    assert (job["spec"]["suspend"], pod["containers"][0]["tty"], "subdomain" in pod) == (
        True,
        True,
        False,
    )
    assert pod["containers"][0]["args"] == pod_of(folder, "~k8s")["spec"]["containers"][0]["args"]


@pytest.mark.parametrize(("nodes", "longest"), [(1, 61), (10, 61), (11, 60), (101, 59)])
def test_the_name_leaves_room_for_the_index(folder, nodes, longest):
    folder.job(nodes=nodes, name="a" * longest)
    assert folder.rules("k8s") == []
    assert folder.rules("k8s", f"name={'a' * (longest + 1)}") == ["name-length"]
