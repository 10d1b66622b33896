# @package _global_
nodes: 1
resources: {gpu: L4, cpu: 3, memory: 12Gi}
