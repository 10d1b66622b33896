"""Join one all-reduce. With FAIL_ONCE set, that rank first fails once, after the group has formed."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from report import report

on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
failed = Path("failed-once")
if failed.exists() and os.environ["RANK"] == "0":
    time.sleep(2)  # a slow rank 0 lets the others find what the last attempt left behind
dist.init_process_group("nccl" if on_gpu else "gloo")
if os.environ.get("FAIL_ONCE") == os.environ["RANK"] and not failed.exists():
    failed.touch()
    raise RuntimeError("failing once")
total = torch.tensor(2 ** dist.get_rank(), device=device)
dist.all_reduce(total)
report(total=total.item(), backend=dist.get_backend(), gpus=torch.cuda.device_count())
dist.destroy_process_group()
