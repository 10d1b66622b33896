"""Teach a linear classifier the sign of a point's sum, with accelerate."""

import argparse
import time

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--lr", type=float, default=0.5)
    args = parser.parse_args()

    accelerator = Accelerator()
    torch.manual_seed(0)  # so that every process makes the same data
    points = torch.randn(2048, 8)
    labels = (points.sum(1) > 0).long()
    model = torch.nn.Linear(8, 2)
    model, optimizer, loader = accelerator.prepare(
        model,
        torch.optim.SGD(model.parameters(), args.lr),
        DataLoader(TensorDataset(points[256:], labels[256:]), batch_size=32, shuffle=True),
    )
    for _ in range(args.epochs):
        for inputs, targets in loader:
            optimizer.zero_grad()
            accelerator.backward(torch.nn.functional.cross_entropy(model(inputs), targets))
            optimizer.step()
    guesses = accelerator.unwrap_model(model).cpu()(points[:256]).argmax(1)
    accuracy = (guesses == labels[:256]).float().mean()
    if accelerator.is_main_process:
        print(f"accuracy {accuracy:.3f} with {accelerator.num_processes} processes")
    accelerator.end_training()
    time.sleep(1)  # gloo's threads abort Python if it exits before they release their tensors


if __name__ == "__main__":
    main()
