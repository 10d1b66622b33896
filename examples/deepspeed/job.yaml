name: digits-deepspeed
description: ZeRO stage 2 on scikit-learn's handwritten digits.
image: docker.io/acme/digits-deepspeed:1.0 # holds train.py, torch, deepspeed and scikit-learn
framework: deepspeed
nodes: 2
command: python train.py
args:
  epochs: 8
  checkpoint-dir: checkpoints/${name}
deepspeed: {config: ds_config.json}
hosts: gpu[01-04]
