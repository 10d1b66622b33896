name: lightning
description: A linear classifier under Lightning, on points that it makes.
image: docker.io/acme/lightning:1.0 # holds torch and lightning
ship_code: true
nodes: 2
command: python train.py
args: {epochs: 5}
