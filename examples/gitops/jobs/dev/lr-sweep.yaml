defaults: [finetune, hardware: l4, stage: dev, _self_]

name: sft-lr-${slug:${args.lr}}
sweep:
  args.lr: [1e-4, 3e-4, 0.001]
