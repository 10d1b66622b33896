"""Teach a linear classifier the sign of a point's sum, with settings from Hydra."""

import os

import hydra
import torch
import torch.distributed as dist


def points(count, device):
    inputs = torch.randn(count, 8, device=device)
    return inputs, (inputs.sum(1) > 0).long()


@hydra.main(config_path="conf", config_name="train", version_base=None)
def main(config):
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    model = torch.nn.Linear(8, 2).to(device)
    optimizer = hydra.utils.instantiate(config.optimizer, model.parameters())
    dist.init_process_group("nccl" if on_gpu else "gloo")
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    torch.manual_seed(dist.get_rank())  # so that each process makes data of its own
    for _ in range(config.steps):
        inputs, targets = points(32, device)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(parallel(inputs), targets).backward()
        optimizer.step()
    if dist.get_rank() == 0:
        inputs, targets = points(256, device)
        accuracy = (model(inputs).argmax(1) == targets).float().mean()
        print(f"accuracy {accuracy:.3f} with {dist.get_world_size()} processes")
    del parallel  # it would keep the group's threads alive while Python exits
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
