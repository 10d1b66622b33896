# @package _global_
params: {stage: prod}
args: {epochs: 40}
timeout: 2h
max_restarts: 3
