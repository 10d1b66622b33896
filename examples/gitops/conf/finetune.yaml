defaults: [release, _self_]

image: ghcr.io/acme/trainer:${params.tag}
command: python train.py
args:
  data: $DATA_DIR
  output: $OUTPUT_DIR/${name}
  lr: 1e-4
mounts:
  DATA_DIR: pvc://datasets/sft
  OUTPUT_DIR: {uri: "pvc://checkpoints/${params.stage}", writable: true}
labels:
  stage: ${params.stage}
k8s:
  provider: gke
  namespace: ml-${params.stage}
