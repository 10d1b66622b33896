_target_: torch.optim.SGD
lr: 0.5
