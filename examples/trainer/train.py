"""Teach a tiny BERT whether a sequence holds the token 1, with the Hugging Face Trainer."""

import time

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)


def sequences(count):
    tokens = torch.randint(1, 12, (count, 8))
    return [{"input_ids": row, "labels": int(1 in row)} for row in tokens]


def metrics(output):
    return {"accuracy": (output.predictions.argmax(1) == output.label_ids).mean()}


def main():
    [args] = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
    set_seed(args.seed)  # so that every process makes the same data
    config = BertConfig(
        vocab_size=12,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    trainer = Trainer(
        BertForSequenceClassification(config),
        args,
        train_dataset=sequences(2048),
        eval_dataset=sequences(256),
        compute_metrics=metrics,
    )
    trainer.train()
    accuracy = trainer.evaluate()["eval_accuracy"]
    if trainer.is_world_process_zero():
        print(f"accuracy {accuracy:.3f} with {args.world_size} processes")
    trainer.accelerator.end_training()
    time.sleep(1)  # gloo's threads abort Python if it exits before they release their tensors


if __name__ == "__main__":
    main()
