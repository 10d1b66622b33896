"""Train a digit classifier with NumPy and MPI. Nothing here knows of dcompile.

Each rank holds a share of the rows, and the ranks sum their gradients. The data is the copy of the
UCI handwritten digits (E. Alpaydin and C. Kaynak) that scikit-learn ships.
"""

import argparse

import numpy as np
from mpi4py import MPI
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

WORLD = MPI.COMM_WORLD


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--lr", type=float, default=1.0)
    return parser.parse_args()


def gradient(weights: np.ndarray, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of the cross-entropy, summed over the rows."""
    scores = images @ weights
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return images.T @ (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels])


def log(message: str) -> None:
    if WORLD.rank == 0:
        print(message, flush=True)


def main() -> None:
    args = parse_args()
    log(f"training with {WORLD.size} processes")
    pixels, digits = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        pixels / 16, digits, test_size=0.2, random_state=0, stratify=digits
    )
    mine = slice(WORLD.rank, None, WORLD.size)

    weights = np.zeros((64, 10))
    for _ in range(args.steps):
        step = gradient(weights, images[mine], labels[mine])
        WORLD.Allreduce(MPI.IN_PLACE, step)
        weights -= args.lr * step / len(labels)

    right = np.sum((test_images[mine] @ weights).argmax(axis=1) == test_labels[mine])
    log(f"held-out accuracy: {WORLD.allreduce(right) / len(test_labels):.4f}")


if __name__ == "__main__":
    main()
