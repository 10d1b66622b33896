name: hydra
description: A program with a Hydra config of its own, on points that it makes.
image: docker.io/acme/hydra:1.0 # holds torch and hydra-core
ship_code: true
nodes: 2
command: python train.py
args_style: hydra
args: {optimizer: adam, optimizer.lr: 0.05, steps: 200}
