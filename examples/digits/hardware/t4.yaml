# @package _global_
nodes: 2
resources: {gpu: T4}
k8s: {provider: gke}
