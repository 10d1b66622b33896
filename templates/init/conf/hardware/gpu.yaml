# @package _global_
nodes: 2
resources: {gpu: "H100:8"}
k8s: {provider: gke}
