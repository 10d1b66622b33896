name: digits-ray
description: Ray Train with two workers on scikit-learn's handwritten digits.
image: docker.io/acme/digits-ray:1.0 # holds train.py, ray[default,train], torch and scikit-learn
framework: ray
nodes: 2
command: python train.py
args: {epochs: 8}
hosts: gpu[01-04]
