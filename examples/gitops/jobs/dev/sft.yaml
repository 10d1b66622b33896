defaults: [finetune, hardware: l4, stage: dev, _self_]

name: sft-dev
