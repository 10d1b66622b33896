defaults: [finetune, hardware: h100x8, stage: prod, _self_]

name: sft-prod-1 # no hash, so that an edit to a shared file cannot end a long run
args: {lr: 3e-4}
