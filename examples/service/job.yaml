name: served-samples
description: Two trainers that ask an HTTP service for their samples.
image: docker.io/acme/served-samples:1.0 # holds both scripts, and torch
nodes: 2
command: python train.py
args:
  url: http://$SAMPLER_HOST:${services.sampler.port}
  steps: 100
services:
  sampler:
    command: python sampler.py
    args: {port: "${services.sampler.port}"}
    port: 8000
hosts: gpu[01-04]
