"""Train a digit classifier with Ray Train. Nothing here knows of dcompile.

The data is the copy of the UCI handwritten digits (E. Alpaydin and C. Kaynak) that scikit-learn
ships.
"""

import argparse
import tempfile

import ray
import torch
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, prepare_model
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--lr", type=float, default=1e-2)
    parser.add_argument("--workers", type=int, default=2, help="each takes one CPU")
    return parser.parse_args()


def load_data() -> tuple[TensorDataset, TensorDataset]:
    digits = load_digits()
    images = torch.tensor(digits.data / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target)
    rows = train_test_split(range(len(labels)), test_size=0.2, random_state=0, stratify=labels)
    train, test = (TensorDataset(images[part], labels[part]) for part in rows)
    return train, test


def train_on_a_worker(config: dict[str, float]) -> float:
    """The held-out accuracy."""
    train, test = load_data()
    sampler = DistributedSampler(train, seed=0)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    parallel = prepare_model(model)
    optimizer = torch.optim.Adam(parallel.parameters(), config["lr"])

    for epoch in range(int(config["epochs"])):
        sampler.set_epoch(epoch)
        for images, labels in DataLoader(train, 32, sampler=sampler):
            loss = nn.functional.cross_entropy(parallel(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    images, labels = test.tensors
    return (model(images).argmax(1) == labels).float().mean().item()


def main() -> None:
    args = parse_args()
    ray.init()
    nodes = sum(node["Alive"] for node in ray.nodes())
    print(f"training with {args.workers} workers; nodes in the cluster: {nodes}", flush=True)
    with tempfile.TemporaryDirectory() as results:
        trainer = TorchTrainer(
            train_on_a_worker,
            train_loop_config={"epochs": args.epochs, "lr": args.lr},
            scaling_config=ScalingConfig(num_workers=args.workers),
            run_config=RunConfig(storage_path=results),
        )
        print(f"held-out accuracy: {trainer.fit().return_value:.4f}", flush=True)


if __name__ == "__main__":
    main()
