name: digits-tensorflow
description: A chief, a worker and a parameter server on scikit-learn's handwritten digits.
image: docker.io/acme/digits-tensorflow:1.0 # holds train.py, tensorflow and scikit-learn
framework: tensorflow
nodes: 2
roles:
  parameter_server: {replicas: 1}
command: python train.py
args: {steps: 400}
hosts: gpu[01-04]
