# @package _global_
params: {stage: dev}
args: {epochs: 12}
timeout: 15m
