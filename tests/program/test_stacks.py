"""What well-known stacks and launchers require. Each wrong job stands beside one that is right."""

import pytest

GPUS = "nodes: 2\nresources: {gpu: 4}\n"
CUSTOM = f"{GPUS}framework: custom\ncommand: "
TORCHRUN = "torchrun --nnodes=$NNODES --node_rank=$NODE_RANK --master_addr=$MASTER_ADDR --nproc_per_node=4 t.py"
ACCELERATE = "accelerate launch --num_machines 2 --num_processes 8 --machine_rank $NODE_RANK --main_process_ip $MASTER_ADDR t.py"
TRAINER = f"{GPUS}framework: deepspeed\nargs: {{deepspeed: $DEEPSPEED_CONFIG, bf16: true, per_device_train_batch_size: 2, gradient_accumulation_steps: 3}}\ndeepspeed:\n  config:\n    "

# The rule, a right job, and the edit that makes it wrong.
PAIRS = [
    ("launcher-in-command", CUSTOM + "swift sft --model a", "framework: custom", ""),
    ("launcher-in-command", "resources: {gpu: 1}\ncommand: swift sft", "gpu: 1", "gpu: 2"),
    ("launcher-in-command", GPUS + "command: llamafactory-cli export a", "export", "train"),
    (
        "launcher-in-command",
        GPUS + "command: axolotl train a --launcher python",
        " --launcher python",
        "",
    ),
    ("launcher-in-command", GPUS + "command: tune run full", "run", "run --nnodes 2"),
    ("launcher-in-command", GPUS + "command: echo trl sft", "echo", "uv run"),
    ("size-mismatch", GPUS + "args: {trainer.num_nodes: 2}", "num_nodes: 2", "num_nodes: 1"),
    ("size-mismatch", GPUS + "args: {trainer.devices: auto}", "auto", "8"),
    ("size-mismatch", GPUS + "framework: ray\nargs: [trainer.nnodes=$NNODES]", "$NNODES", "4"),
    (
        "size-mismatch",
        GPUS + "framework: ray\nargs: [trainer.n_gpus_per_node=2]",
        "node=2",
        "node=8",
    ),
    (
        "size-mismatch",
        GPUS + "args: {tensor-model-parallel-size: 4, context-parallel-size: 2}",
        "size: 2",
        "size: 3",
    ),
    (
        "size-mismatch",
        GPUS + "args: {parallelism: {data_parallel_shard_degree: -1, tensor_parallel_degree: 8}}",
        "-1",
        "2",
    ),
    ("stack-setting", TRAINER + "train_batch_size: 48", "48", "96"),
    ("stack-setting", TRAINER + "train_micro_batch_size_per_gpu: auto", "auto", "4"),
    (
        "stack-setting",
        TRAINER + "train_batch_size: auto\n    fp16: {enabled: auto}",
        "enabled: auto",
        "enabled: true",
    ),
    (
        "stack-setting",
        "setup: [. /opt/conda/etc/profile.d/conda.sh, conda activate a]",
        ". /opt",
        "ls /opt",
    ),
    ("stack-setting", "command: conda run -n a python t.py", "run -n a", "activate a &&"),
    ("stack-setting", GPUS + "env: {NCCL_SOCKET_IFNAME: ^lo}", "^lo", "lo"),
    ("stack-setting", "nodes: 1\nsetup: export GLOO_SOCKET_IFNAME=lo", "nodes: 1", "nodes: 2"),
    ("launcher-options", CUSTOM + TORCHRUN, "$NODE_RANK", "0"),
    ("launcher-options", CUSTOM + TORCHRUN, "$NNODES", "4"),
    ("launcher-options", CUSTOM + TORCHRUN, "$MASTER_ADDR", "localhost"),
    ("launcher-options", CUSTOM + TORCHRUN, "node=4", "node=8"),
    ("launcher-options", CUSTOM + TORCHRUN, "--node_rank=$NODE_RANK", ""),
    (
        "launcher-options",
        "nodes: 1\nframework: custom\ncommand: torchrun --standalone t.py",
        "nodes: 1",
        "nodes: 2",
    ),
    (
        "launcher-options",
        CUSTOM
        + "torchrun --nnodes 2 --node_rank 0 --rdzv-backend c10d --rdzv-endpoint $MASTER_ADDR t.py",
        "c10d",
        "static",
    ),
    ("launcher-options", CUSTOM + "torchrun $OPTIONS t.py --standalone", "$OPTIONS", ""),
    ("launcher-options", CUSTOM + ACCELERATE, "$NODE_RANK", "0"),
    ("launcher-options", CUSTOM + ACCELERATE, "processes 8", "processes 4"),
    (
        "launcher-options",
        CUSTOM + "deepspeed --no_ssh --num_nodes 2 --node_rank $NODE_RANK t.py",
        "num_nodes 2",
        "num_nodes 3",
    ),
]


@pytest.mark.parametrize(("rule", "right", "old", "new"), PAIRS)
def test_one_edit_makes_a_right_job_wrong(folder, rule, right, old, new):
    folder.job(right)
    assert folder.rules("k8s") == []
    folder.job(right.replace(old, new))
    found = folder.only("k8s")
    assert found.rule == rule
    assert (found.severity == "error") == (rule == "launcher-in-command")
    assert found.line
    assert found.hint


def test_a_launcher_under_a_condition_may_be_for_one_node(folder):
    launch = TORCHRUN.replace("$NODE_RANK", "0")
    folder.job(CUSTOM + f'|\n  if [ "$NODE_RANK" = 0 ]; then {launch}; else {TORCHRUN}; fi')
    assert folder.rules("k8s") == []


SWEEP = "sweep: {args.lr: [1, 2]}\nmounts: {OUT: pvc://out}\nargs:\n  lr: 1\n  "


@pytest.mark.parametrize(
    ("line", "clashes"),
    [
        ("output_dir: /ckpt/sft", True),
        ("save-dir: $OUT/sft", True),
        ("trainer.default_root_dir: s3://acme/sft", True),
        ("output_dir: /ckpt/${name}", False),
        ("output_dir: /ckpt/${args.lr}", False),
        ("output_dir: /ckpt\n  run_name: lr-${args.lr}", False),
        ("output_dir: in-the-container", False),
        ("output_dir: /tmp/out", False),
        ("data_dir: /data", False),
    ],
)
def test_jobs_of_a_sweep_that_write_to_one_folder(folder, line, clashes):
    folder.job(SWEEP + line)
    printed = folder.cli("check", "job.yaml", "--target", "k8s").err
    assert "checked 2 jobs" in printed
    assert printed.count("[shared-output]") == clashes
    assert ("job.yaml:5:" in printed) == clashes


def test_a_targets_own_output_folder_counts(folder):
    folder.job("args: {lr: 1}\nvertex: {region: us-central1, output_dir: gs://acme/out}")
    done = folder.cli("check", "job.yaml", "--target", "vertex", "--strict", "-m", "args.lr=1,2")
    assert done.status == 1
    assert "would both write to gs://acme/out [shared-output]" in done.err
