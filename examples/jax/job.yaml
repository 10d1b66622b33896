name: digits-jax
description: Data-parallel softmax regression on scikit-learn's handwritten digits, in JAX.
image: docker.io/acme/digits-jax:1.0 # holds train.py, jax and scikit-learn
framework: jax
nodes: 2
command: python train.py
args: {steps: 300}
hosts: gpu[01-04]
