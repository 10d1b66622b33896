"""A target's own image, command, args, env and setup, and what is meant for another platform."""

import pytest

from tests.support.folder import PROGRAMS, SAGEMAKER
from tests.support.matrix import TARGETS
from tests.support.platforms import run_on


def text_for(folder, target, *overrides):
    return "".join(folder.files(target, *overrides).values())


@pytest.mark.parametrize("target", TARGETS)
def test_a_section_reaches_its_target_alone(folder, target):
    own = {"command": "python own.py", "args": {"b": "own-b"}, "env": {"B": "own-env", "C": None}}
    own |= {"setup": "own-setup", "image": "acme/own:2"}
    sections = {"sagemaker": SAGEMAKER, "slurm": {"container": "pyxis"}}
    sections[target] = sections.get(target, {}) | own
    folder.job(
        args={"a": "all-a", "b": "all-b"},
        env={"B": "all-env", "C": "all-c"},
        setup="all-setup",
        **sections,
    )
    for other in TARGETS:
        text, is_own = text_for(folder, other), other == target
        assert "all-a" in text
        assert {word in text for word in ("own.py", "own-b", "own-env", "own-setup")} == {is_own}
        assert {
            word in text for word in ("train.py", "all-b", "all-env", "all-c", "all-setup")
        } == {not is_own}
        assert ("acme/own:2" in text) == (is_own and other != "hostfile")


def test_only_the_section_needs_an_image(folder):
    folder.write({"job.yaml": "name: a\ncommand: ls\nk8s: {image: acme/a:1}\n"})
    assert (folder.rules("k8s"), folder.rules("vertex")) == ([], ["missing-key"])


def test_the_command_line_wins_over_a_section(folder):
    folder.job(args={"lr": 1}, k8s={"image": "acme/own:2", "args": {"lr": 2, "n": 3}})
    text = text_for(folder, "k8s", "image=acme/given:3", "args.lr=4")
    assert ("acme/given:3" in text, "--lr 4 --n 3" in text) == (True, True)


@pytest.mark.parametrize(
    ("target", "text", "rule"),
    [
        ("k8s", "k8s:\n  setup: if true\n", "shell-syntax"),
        ("k8s", "k8s:\n  env: {RANK: 1}\n", "reserved-variable"),
        ("k8s", "k8s:\n  image: /images/a.sqsh\n", "image-reference"),
        ("vertex", "vertex:\n  image: nvcr.io/a/b:1\n", "image-registry"),
        ("slurm", "slurm:\n  command: torchrun train.py\n  container: none", "launcher-in-command"),
        (None, "azureml:\n  setup: if true\n", "shell-syntax"),
    ],
)
def test_a_fault_in_a_section_is_reported_at_its_line(folder, target, text, rule):
    folder.job(text)
    assert (folder.only(target).rule, folder.only(target).line) == (rule, 2)
    assert folder.rules("hostfile") == []


def test_a_section_that_replaces_a_roles_own_command_is_reported(folder):
    folder.job(nodes=2, roles={"chief": {"command": "python chief.py"}}, k8s={"command": "ls"})
    assert (folder.only("k8s").key, folder.rules("vertex")) == ("roles.chief.command", [])


@pytest.mark.parametrize(("own", "warns"), [(["--chief"], True), ({"chief": True}, False)])
def test_a_section_that_replaces_a_roles_own_args(folder, own, warns):
    folder.job(nodes=2, roles={"chief": {"args": own}}, k8s={"args": {"k": 1}})
    assert folder.rules("k8s") == ["setting-ignored"] * warns


@pytest.mark.processes
def test_a_rehearsal_has_the_targets_keys_under_those_of_local(folder):
    folder.job(
        framework="custom",
        command=["python", str(PROGRAMS / "report.py")],
        args={"a": "all", "b": "all", "c": "all"},
        k8s={"args": {"b": "k8s", "c": "k8s"}},
        local={"args": {"c": "local"}},
    )
    assert run_on(folder, "k8s")[0]["argv"][1::2] == ["all", "k8s", "local"]
    assert run_on(folder, "local")[0]["argv"][1::2] == ["all", "all", "local"]


@pytest.mark.parametrize(
    ("target", "keys", "key"),
    [
        ("vertex", {"env": {"FI_PROVIDER": "efa"}}, "env.FI_PROVIDER"),
        ("azureml", {"setup": ["ls", "export FI_EFA_USE_DEVICE_RDMA=1"]}, "setup[1]"),
        ("azureml", {"setup": "source /usr/local/gib/scripts/set_nccl_env.sh"}, "setup"),
        ("vertex", {"env": {"NCCL_TOPO_FILE": "/opt/microsoft/ndv4-topo.xml"}}, "env.NCCL_TOPO_FILE"),
        ("k8s", {"env": {"NCCL_FASTRAK_NUM_FLOWS": 2}, "k8s": {"provider": "eks"}}, "env.NCCL_FASTRAK_NUM_FLOWS"),
        ("k8s", {"k8s": {"provider": "gke", "container_patch": {"resources": {"limits": {"vpc.amazonaws.com/efa": 4}}}}}, "k8s.container_patch"),
        ("k8s", {"k8s": {"provider": "gke", "container_patch": {"env": [{"name": "FI_PROVIDER", "value": "efa"}]}}}, "k8s.container_patch"),
        ("k8s", {"k8s": {"provider": "aks", "annotations": {"networking.gke.io/default-interface": "eth0"}}}, "k8s.annotations.networking.gke.io/default-interface"),
        ("k8s", {"command": "python train.py --out $AIP_MODEL_DIR"}, "command"),
        ("vertex", {"setup": "mkdir /tmp/$SLURM_JOB_ID"}, "setup"),
        ("vertex", {"setup": "export FI_PROVIDER='efa'\nmkdir x || true"}, "setup"),
        ("k8s", {"k8s": {"provider": "gke", "container_patch": {"env": [{"value": "efa", "name": "FI_PROVIDER"}]}}}, "k8s.container_patch"),
    ],
)  # fmt: skip
def test_what_is_meant_for_another_platform(folder, target, keys, key):
    folder.job(**keys)
    assert (folder.only(target).rule, folder.only(target).key) == ("other-platform", key)


@pytest.mark.parametrize(
    ("target", "keys"),
    [
        ("k8s", {"env": {"FI_PROVIDER": "efa"}, "k8s": {"provider": "eks"}}),
        ("k8s", {"env": {"FI_PROVIDER": "efa"}}),
        ("hostfile", {"env": {"FI_PROVIDER": "efa"}}),
        ("vertex", {"setup": "ls  # on AWS: export FI_PROVIDER=efa\nunset FI_EFA_FORK_SAFE"}),
        ("vertex", {"setup": "ls /opt/microsoft/msodbcsql18 '$SLURM_JOB_ID'"}),
        ("vertex", {"command": "NODE_NUM=3; python train.py --n $NODE_NUM"}),
        ("k8s", {"k8s": {"provider": "gke", "container_patch": {"resources": {"limits": {"vpc.amazonaws.com/efa": None}}}}}),
        ("vertex", {"env": {"FI_PROVIDER": "efa"}, "vertex": {"env": {"FI_PROVIDER": None}}}),
        ("vertex", {"k8s": {"env": {"FI_PROVIDER": "efa"}}}),
        ("vertex", {"env": {"FI_PROVIDER": "tcp"}, "command": "python train.py $AIP_MODEL_DIR"}),
        ("azureml", {"setup": "if [ -d /usr/local/gib ]; then ls /usr/local/gib; fi"}),
        ("k8s", {"command": "python train.py \\${AIP_MODEL_DIR:-out}"}),
        ("k8s", {"command": "python train.py $AIP_MODEL_DIR", "k8s": {"env": {"AIP_MODEL_DIR": "/out"}}}),
    ],
)  # fmt: skip
def test_what_may_be_meant_for_this_one(folder, target, keys):
    folder.job(**keys)
    assert folder.rules(target) == []
