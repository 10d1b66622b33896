"""Train a digit classifier with TensorFlow's parameter servers. Nothing here knows of dcompile.

The chief schedules steps on the workers. They and the parameter servers serve until they are
stopped. The data is the copy of the UCI handwritten digits (E. Alpaydin and C. Kaynak) that
scikit-learn ships.
"""

import argparse
import json
import os

import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--lr", type=float, default=0.5)
    parser.add_argument("--batch-size", type=int, default=64, help="of one step on one worker")
    return parser.parse_args()


def find_task() -> tuple[tf.train.ClusterSpec, str, int]:
    """The cluster, and this task's type and index in it."""
    config = json.loads(os.environ.get("TF_CONFIG", "{}"))
    tasks = {kind: config.get("cluster", {}).get(kind, []) for kind in ("chief", "worker", "ps")}
    if not tasks["ps"] or len(tasks["chief"] + tasks["worker"]) < 2:
        raise SystemExit("TF_CONFIG must name two nodes and a parameter server")
    kind, index = config["task"]["type"], int(config["task"]["index"])
    # Azure ML names no chief, and leaves that part to worker 0.
    if not tasks["chief"]:
        tasks["chief"] = [tasks["worker"].pop(0)]
        if kind == "worker":
            kind, index = ("worker", index - 1) if index else ("chief", 0)
    return tf.train.ClusterSpec(tasks), kind, index


def train(cluster: tf.train.ClusterSpec, args: argparse.Namespace) -> None:
    pixels, digits = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        pixels.astype("float32") / 16, digits, test_size=0.2, random_state=0, stratify=digits
    )
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    with strategy.scope():
        weights = tf.Variable(tf.zeros((64, 10)), aggregation=tf.VariableAggregation.MEAN)

    def step() -> None:
        rows = tf.random.uniform([args.batch_size], maxval=len(labels), dtype=tf.int32)
        with tf.GradientTape() as tape:
            scores = tf.gather(images, rows) @ weights
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.gather(labels, rows), scores)
            loss = tf.reduce_mean(losses)
        weights.assign_sub(args.lr * tape.gradient(loss, weights))

    step_on_a_worker = tf.function(lambda: strategy.run(step))
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    for _ in range(args.steps):
        coordinator.schedule(step_on_a_worker)
    coordinator.join()

    guesses = (test_images @ weights.numpy()).argmax(axis=1)
    print(f"held-out accuracy: {(guesses == test_labels).mean():.4f}", flush=True)


def main() -> None:
    args = parse_args()
    cluster, kind, index = find_task()
    if kind == "chief":
        train(cluster, args)
    elif kind in ("worker", "ps"):
        tf.distribute.Server(cluster, job_name=kind, task_index=index, protocol="grpc").join()


if __name__ == "__main__":
    main()
