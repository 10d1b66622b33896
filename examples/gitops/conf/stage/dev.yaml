# @package _global_
params: {stage: dev}
args: {epochs: 1}
timeout: 1h
spot: true
k8s: {hash_suffix: true} # an edited job replaces the old one
