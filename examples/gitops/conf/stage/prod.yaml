# @package _global_
params: {stage: prod}
args: {epochs: 3}
timeout: 2d
max_restarts: 3
