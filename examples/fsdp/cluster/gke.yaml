# @package _global_
k8s:
  provider: gke
  queue: training
  topology: {prefer: cloud.google.com/gce-topology-block}
