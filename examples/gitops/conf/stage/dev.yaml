# @package _global_
params: {stage: dev}
args: {epochs: 1}
timeout: 1h
spot: true
