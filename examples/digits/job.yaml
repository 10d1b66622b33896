defaults:
  - _self_
  - hardware: cpu
  - stage: dev

name: digits-${params.stage}
description: A small convolutional network on scikit-learn's handwritten digits.
image: ghcr.io/acme/digits:1.0 # build it from the Dockerfile beside this file
command: python train.py
args:
  lr: 3e-3
  batch-size: 64
  checkpoint-dir: checkpoints/${name}
hosts: gpu[01-04]
