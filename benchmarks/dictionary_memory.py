"""Peak memory for a dictionary on distilgpt2, above the model and the dictionary. Linux only.

    python benchmarks/dictionary_memory.py TREEBANK [--sentences 20]
    python benchmarks/dictionary_memory.py TREEBANK --tokens 10000 --width 32 --latents 1024

TREEBANK has dev.conllu and test.conllu. It runs on that many sentences, or tokens of long documents, and on ten times
as many, each in a new process. With `--width`, the model is that narrow and has random weights, which is far quicker.
"""

import argparse
import json
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import torch
import transformers
from documents import long_documents
from safetensors.torch import save_file

import conceptgauge as cg

MODEL, WIDTH = "distilbert/distilgpt2", 768


def gigabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def write_dictionary(folder: Path, latents: int, width: int) -> None:
    vectors = torch.nn.functional.normalize(torch.randn(latents, width))
    tensors = {"W_dec": vectors, "W_enc": vectors.T.contiguous(), "b_enc": torch.zeros(latents)}
    save_file(tensors | {"b_dec": torch.zeros(width)}, folder / "sae_weights.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"architecture": "topk", "k": 32}))


def measure(given: argparse.Namespace, folder: Path, times: int) -> None:
    torch.set_num_threads(1)
    if given.width == WIDTH:
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    else:
        config = transformers.AutoConfig.from_pretrained(MODEL, n_embd=given.width, n_head=2)
        model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        weight.data = weight.data.clone()  # weights that are mapped from their file would count only once read
    files = [given.treebank / f"{split}.conllu" for split in ("test", "dev")]
    metrics: list[cg.Metric] = [cg.Reconstruction(), cg.LossRecovered()]
    if given.tokens:
        data, fit_data = (cg.data.text(long_documents(file), tokens=times * given.tokens) for file in files)
    else:
        data, fit_data = (cg.data.conllu(file, limit=times * given.sentences) for file in files)
        metrics += [cg.UnitAgreement(), cg.SparseProbing(k=1)]
    source = cg.Model(model, tokenizer=f"hf:{MODEL}", max_length=128)
    Path("/proc/self/clear_refs").write_text("5")  # the peak counts from here
    before = gigabytes("VmRSS") + (folder / "sae_weights.safetensors").stat().st_size / 1e9
    start = time.perf_counter()
    concepts = cg.SAE(folder, layer="transformer.h.3")
    report = cg.evaluate(
        source, data, fit_data=fit_data, concepts=concepts, metrics=metrics, device="cpu", progress=False
    )
    tokens = report["reconstruction"].table["positions"].item()
    print(f"| {tokens:,} | {gigabytes('VmHWM') - before:.2f} | {time.perf_counter() - start:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("treebank", type=Path)
    parser.add_argument("--sentences", type=int, default=20)
    parser.add_argument("--tokens", type=int)
    parser.add_argument("--width", type=int, default=WIDTH)
    parser.add_argument("--latents", type=int, default=65_536)
    given = parser.parse_args()
    print("| tokens | GB above the model and the dictionary | seconds |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        write_dictionary(Path(folder), given.latents, given.width)
        for times in (1, 10):
            arguments = (given, Path(folder), times)
            process = multiprocessing.get_context("spawn").Process(target=measure, args=arguments)
            process.start()
            process.join()


if __name__ == "__main__":
    main()
