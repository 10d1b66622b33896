"""Fit a linear model to samples that each process fetches from a service."""

import argparse
import json
import urllib.request

import torch
import torch.distributed as dist

# A proxy for the internet would not know the service's host.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True)
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    weights = torch.zeros(3, requires_grad=True)
    for _ in range(args.steps):
        with DIRECT.open(args.url, timeout=60) as reply:
            batch = json.load(reply)
        errors = torch.tensor(batch["inputs"]) @ weights - torch.tensor(batch["targets"])
        [gradient] = torch.autograd.grad(errors.square().mean(), weights)
        dist.all_reduce(gradient)
        weights.data -= 0.1 * gradient / dist.get_world_size()
    if dist.get_rank() == 0:
        learned = " ".join(f"{weight:.1f}" for weight in weights.tolist())
        print(f"{dist.get_world_size()} processes learned the weights {learned}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
