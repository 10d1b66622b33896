defaults: [_self_, hardware: cpu]   # try hardware=gpu on the command line
name: train
image: registry.example.com/train:1   # build the Dockerfile, push it, and name it here
command: python train.py              # one process; dcompile adds the launcher
args: {steps: 100, lr: 0.1}
code: ..
timeout: 1h
ignore: [code-not-shipped]            # the Dockerfile puts the code in the image
