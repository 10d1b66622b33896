defaults:
  - _self_
  - hardware: cpu
  - stage: dev

name: digits-${params.stage}
description: A small convolutional network on scikit-learn's handwritten digits.
image: docker.io/acme/digits:1.0 # build it from the Dockerfile beside this file
command: python train.py
args:
  lr: 3e-3
  batch-size: 64
  checkpoint-dir: checkpoints/${name}
hosts: gpu[01-04]
sagemaker: {role: "arn:aws:iam::111122223333:role/trainer", output_path: "s3://acme/runs"}
