name: accelerate
description: A linear classifier under accelerate, on points that it makes.
image: docker.io/acme/accelerate:1.0 # holds torch and accelerate
ship_code: true
nodes: 2
command: python train.py
args: {epochs: 5}
