# @package _global_
nodes: 4
resources: {gpu: "H100:8", cpu: 96, memory: 1024Gi}
