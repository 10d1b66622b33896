defaults: [finetune, hardware: h100x8, stage: prod, _self_]

name: sft-prod-1 # a Job cannot be changed once it exists, so each run gets a new name
args: {lr: 3e-4}
