"""Hand-written batch scripts: their #SBATCH lines, their srun, and what must stay whole."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.importing import imported

TORCHRUN = "torchrun --nnodes $SLURM_NNODES --nproc_per_node 4 --rdzv_endpoint $head:29500 fit.py"
TWO_NODES = "-N 2 --gres=gpu:4"


def batch(folder, options, body):
    lines = "".join(f"#SBATCH {line}\n" for line in options.splitlines())
    found = imported(folder, f"#!/bin/bash\n{lines}{textwrap.dedent(body)}\n", "train.sbatch")
    assert [each for each in folder.check("slurm") if each.severity == "error"] == [], found.text
    return found


def is_whole(found):
    return any("stays whole, on the first node" in each.message for each in found.warnings)


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ("-N2 -Jsft", {"nodes": 2, "name": "sft"}),
        ("--nodes 2 # a comment\n--job=sft", {"nodes": 2, "name": "sft"}),
        ("-N 4\n-N 2-2", {"nodes": 2, "name": "train"}),
        ("-n 2 --ntasks-per-node=1", {"nodes": 2}),
        ("-t 90", {"timeout": "1h30m"}),
        ("--time=10:30", {"timeout": "10m30s"}),
        ("--time 2-12", {"timeout": "2d12h"}),
        ("--time=1-00:00:05", {"timeout": "1d5s"}),
        ("-t UNLIMITED --mem=0", {"slurm": {"options": {"time": "UNLIMITED", "mem": 0}}}),
        ("-t 60 --signal=SIGTERM@90", {"grace": "1m30s"}),
        ("--mem=4000 -c 3", {"resources": {"cpu": 3, "memory": "4000Mi"}}),
        ("--gres gpu", {"resources": {"gpu": 1}}),
        ("-N 2 -G 8", {"resources": {"gpu": 4}}),
        ("--gpus-per-node=h100:8", {"resources": {"gpu": "H100:8"}, "slurm": {"options": {"gres": "gpu:h100:8"}}}),
        ("--gres=gpu:2,nvme:1", {"resources": {"gpu": 2}, "slurm": {"options": {"gres": "nvme:1"}}}),
        ("-p a -A b -q c", {"slurm": {"partition": "a", "account": "b", "qos": "c"}}),
        ('--exclusive -C "a&b" -a 0-3', {"slurm": {"options": {"exclusive": True, "constraint": "a&b", "array": "0-3"}}}),
    ],
)  # fmt: skip
def test_each_spelling_of_a_directive(folder, options, keys):
    job = batch(folder, options, "srun python fit.py").job
    assert {name: job.get(name) for name in keys} == keys


def test_a_directive_after_a_command_is_ignored_as_sbatch_does(folder):
    found = batch(folder, "-N 1", "module load a\n#SBATCH -N 4\npython fit.py")
    assert ("nodes" in found.job, found.warned("sbatch ignores it too")) == (False, 4)


@pytest.mark.parametrize(
    "lines",
    [
        'head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)',
        "head=`hostname`",
        "export MASTER_ADDR=$(hostname -i)\nexport MASTER_PORT=$((RANDOM + 1024))\nhead=$MASTER_ADDR",
        "all=( $( scontrol show hostnames $SLURM_JOB_NODELIST ) )\nfirst=${all[0]}\n"
        'head=$(srun --nodes=1 --ntasks=1 -w "$first" hostname --ip-address)\necho at $head',
    ],
)
def test_the_lines_that_find_the_head_node_go(folder, lines):
    found = batch(folder, TWO_NODES, f"{lines}\nsrun {TORCHRUN} --lr 1\necho done")
    shape = {"nodes": 2, "resources": {"gpu": 4}, "args": {"lr": 1}}
    assert (found.job, found.warnings) == (
        {"name": "train", "command": "python fit.py", **shape},
        [],
    )


@pytest.mark.parametrize(
    "step",
    [
        f'export LAUNCH="{TORCHRUN}"\nARGS="--lr 1"\nsrun $LAUNCH $ARGS',
        f'CMD="{TORCHRUN} --lr 1"\nFLAGS="-K --jobid $SLURM_JOB_ID"\nsrun $FLAGS bash -c "$CMD"',
        f'declare -a RUN=(\n  {TORCHRUN}\n)\nsrun -N 2 --ntasks-per-node 1 "${{RUN[@]}}" --lr 1',
        f"srun bash -c '{TORCHRUN} --lr 1' 2>&1 | tee log",
    ],
)
def test_a_launcher_is_found_in_variables_and_under_a_shell(folder, step):
    job = batch(folder, TWO_NODES, f"head=$(hostname)\n{step}").job
    assert (job["command"], job["args"], "framework" in job) == ("python fit.py", {"lr": 1}, False)


def test_what_is_the_clusters_own_goes_to_its_section(folder):
    body = """
        export SEED=1
        module load cuda
        export NCCL_DEBUG=WARN
        export NCCL_IB_HCA=mlx5
        ulimit -n 4096
        srun python fit.py
    """
    job = batch(folder, TWO_NODES, body).job
    assert (job["env"], job["setup"]) == ({"SEED": 1, "NCCL_DEBUG": "WARN"}, ["ulimit -n 4096"])
    # The module may set that variable too.
    assert job["slurm"]["setup"] == [
        "module load cuda",
        "export NCCL_IB_HCA=mlx5",
        "ulimit -n 4096",
    ]
    assert "module" not in folder.files("k8s", "+image=acme/a:1")["manifest.yaml"]


def test_several_tasks_on_a_node_are_processes(folder):
    job = batch(folder, f"{TWO_NODES} --ntasks-per-node=2 -c 5", "srun python fit.py").job
    assert (job["nproc_per_node"], job["resources"]["cpu"], "framework" in job) == (2, 10, False)
    assert job["slurm"]["env"]["SLURM_PROCID"] == "$RANK"
    job = batch(folder, "-N 2 -n 8", "srun --mpi=pmi2 ./solve").job
    assert (job["framework"], job["nproc_per_node"]) == ("mpi", 4)
    assert job["mpi"] == {"implementation": "mpich"}


@pytest.mark.parametrize(
    ("step", "runtime"),
    [
        (
            "--container-image=/i/t.sqsh --container-mounts=/s/d:/data:ro --container-workdir /w",
            "pyxis",
        ),
        ("apptainer exec --nv -B /s/d:/data:ro --pwd /w /i/t.sif", "apptainer"),
    ],
)
def test_a_container_becomes_an_image_and_mounts(folder, step, runtime):
    found = batch(folder, TWO_NODES, f"module load a\nsrun {step} {TORCHRUN} --in /data/x")
    job = found.job
    assert (job["slurm"]["container"], job["slurm"]["image"][:4]) == (runtime, "/i/t")
    assert (job["workdir"], job["args"]) == ("/w", {"in": "$DATA/x"})
    assert job["mounts"] == {"DATA": {"slurm": "/s/d", "path": "/data"}}
    assert found.warned("ran outside the container") == 3


def test_a_registrys_image_is_for_every_target(folder):
    job = batch(folder, "-N 1", "srun --container-image nvcr.io#nvidia/pytorch:1 python fit.py").job
    assert job["image"] == "nvcr.io/nvidia/pytorch:1"


@pytest.mark.parametrize(
    "body",
    [
        "python prepare.py\nsrun python fit.py",
        "OUT=runs/$(date +%s)\nsrun python fit.py $OUT",
        "srun python a.py\nsrun python b.py",
        "srun python fit.py\nrm -r scratch",
        "srun python a.py &\nwait",
        "srun -N 1 python fit.py",
        "srun --ntasks-per-node=4 torchrun fit.py",
        "srun $FROM_OUTSIDE --container-image=$IMAGE python fit.py",
        "for i in 1 2; do srun python fit.py $i; done",
        "trap save TERM\nsrun python fit.py",
        "echo a > marker\nsrun python fit.py",
        "python fit.py",
    ],
)
def test_what_would_mean_something_else_stays_whole(folder, body):
    found = batch(folder, TWO_NODES, body)
    assert (is_whole(found), found.job["framework"]) == (True, "custom")
    assert found.job["command"].startswith('[ "$NODE_RANK" = 0 ] || exit 0\n')
    assert found.job["command"].endswith(body.replace("${", "\\${"))


def test_nothing_in_a_script_is_run(folder):
    batch(folder, "-N 1", "A=$(touch ran)\n`touch ran`\nsrun python fit.py $(touch ran)")
    assert not (folder / "ran").exists()


PIECES = (
    """
    srun|srun -n|-N|--ntasks=|python fit.py|torchrun|--nproc_per_node 2|bash -c|"$A"|$A|${A[@]}|A=(|)|A=|
    export|$(hostname)|apptainer exec|-B|--container-image=|'|"|&|&&|;|if|then|fi|{|}|#|\\|tee|2>&1|
    #SBATCH|-t|--gres=gpu:|0|--|echo|exit
""".replace("\n    ", "")
    .strip()
    .split("|")
)


@given(lines=st.lists(st.lists(st.sampled_from([*PIECES, "|"]), max_size=6), max_size=4))
def test_no_script_gives_a_traceback(folder, lines):
    folder.write({"a.sbatch": "\n".join(["#SBATCH -N 2", *map(" ".join, lines)]).encode()})
    assert folder.cli("import", "a.sbatch").status in (0, 1)
