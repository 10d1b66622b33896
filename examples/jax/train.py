"""Train softmax regression on handwritten digits, with the images spread over every device."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from sklearn.datasets import load_digits

HELD_OUT = 261


def loss(model, images, labels):
    weights, bias = model
    logs = jax.nn.log_softmax(images @ weights + bias)
    return -jnp.mean(jnp.sum(logs * jax.nn.one_hot(labels, 10), axis=1))


@jax.jit
def step(model, images, labels):
    """The mean is over all devices' images, so JAX adds up their gradients."""
    gradients = jax.grad(loss)(model, images, labels)
    return jax.tree.map(lambda value, gradient: value - gradient, model, gradients)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    jax.distributed.initialize()
    print(f"process {jax.process_index()} of {jax.process_count()}")
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.data[order] / 16).astype("float32"), digits.target[order]

    spread = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
    count = (len(labels) - HELD_OUT) // jax.device_count() * jax.device_count()
    batch = [
        jax.make_array_from_callback(each[:count].shape, spread, each[:count].__getitem__)
        for each in (images, labels)
    ]
    model = (np.zeros((64, 10), "float32"), np.zeros(10, "float32"))
    for _ in range(args.steps):
        model = jax.block_until_ready(step(model, *batch))

    weights, bias = map(np.asarray, model)
    guesses = np.argmax(images[-HELD_OUT:] @ weights + bias, axis=1)
    if jax.process_index() == 0:
        print(f"held-out accuracy: {np.mean(guesses == labels[-HELD_OUT:]):.3f}")
    # On Vertex, the job ends with its first host.
    multihost_utils.sync_global_devices("end")


if __name__ == "__main__":
    main()
