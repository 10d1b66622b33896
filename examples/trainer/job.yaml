name: trainer
description: A tiny BERT under the Hugging Face Trainer, on sequences that it makes.
image: docker.io/acme/trainer:1.0 # holds torch, transformers and accelerate
ship_code: true
nodes: 2
command: python train.py
args: {output_dir: checkpoints, max_steps: 150, learning_rate: 3e-3, per_device_train_batch_size: 32}
