defaults: [_self_, cluster: eks]  # the Kubernetes cluster; or cluster=gke

name: fsdp
description: A transformer whose layers are sharded over four nodes of H200s.
image: docker.io/acme/fsdp:1.0  # holds torch and scikit-learn
ship_code: true
command: python train.py
args: {epochs: 10, checkpoint-dir: $CHECKPOINTS}
nodes: 4
resources: {gpu: "H200:8"}
interconnect: fast
timeout: 12h
max_restarts: 3
mounts:
  CHECKPOINTS:
    writable: true
    k8s: pvc://training/fsdp
    vertex: gs://acme-training/fsdp
    azureml: azureml://datastores/training/paths/fsdp
    slurm: /scratch/acme/fsdp
    local: checkpoints

targets: [k8s, vertex, azureml, slurm]
vertex:
  region: us-central1
  output_dir: gs://acme-training/runs
azureml:
  image: acme.azurecr.io/fsdp:1.0
slurm:
  image: /scratch/acme/images/fsdp-1.0.sqsh
  container: pyxis
  partition: h200
