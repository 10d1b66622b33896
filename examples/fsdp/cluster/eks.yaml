# @package _global_
k8s:
  provider: eks
  instance_type: p5en.48xlarge
  image: 111122223333.dkr.ecr.us-east-1.amazonaws.com/fsdp:1.0  # with libfabric and aws-ofi-nccl
