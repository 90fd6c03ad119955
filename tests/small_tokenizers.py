"""Tokenizers of a given vocabulary. They are read from files, the one way that transformers 4 and 5 share."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import transformers


def bert_tokenizer(words, **options):
    with TemporaryDirectory() as folder:
        Path(folder, "vocab.txt").write_text("\n".join(words), encoding="utf-8")
        return transformers.BertTokenizerFast.from_pretrained(
            folder, model_input_names=["input_ids", "attention_mask"], **options
        )


def gpt2_tokenizer(tokens, merges, **options):
    with TemporaryDirectory() as folder:
        Path(folder, "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
        Path(folder, "merges.txt").write_text("\n".join(["#version: 0.2", *map(" ".join, merges), ""]), "utf-8")
        return transformers.GPT2TokenizerFast.from_pretrained(folder, **options)
