"""Peak memory for a dictionary of 65,536 latents on distilgpt2, above the model and the dictionary. Linux only.

    python benchmarks/dictionary_memory.py TREEBANK [--sentences 20]

TREEBANK has dev.conllu and test.conllu. It runs on that many sentences and on ten times as many, each in a new process.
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
from safetensors.torch import save_file

import conceptgauge as cg

LATENTS, WIDTH = 65_536, 768


def gigabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def write_dictionary(folder: Path) -> None:
    vectors = torch.nn.functional.normalize(torch.randn(LATENTS, WIDTH))
    tensors = {"W_dec": vectors, "W_enc": vectors.T.contiguous(), "b_enc": torch.zeros(LATENTS)}
    save_file(tensors | {"b_dec": torch.zeros(WIDTH)}, folder / "sae_weights.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"architecture": "topk", "k": 32}))


def measure(treebank: Path, folder: Path, sentences: int) -> None:
    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    for weight in model.parameters():
        weight.data = weight.data.clone()  # weights that are mapped from their file would count only once read
    data, fit_data = (cg.data.conllu(treebank / f"{split}.conllu", limit=sentences) for split in ("test", "dev"))
    metrics = [cg.Reconstruction(), cg.LossRecovered(), cg.UnitAgreement(), cg.SparseProbing(k=1)]
    Path("/proc/self/clear_refs").write_text("5")  # the peak counts from here
    before = gigabytes("VmRSS") + (folder / "sae_weights.safetensors").stat().st_size / 1e9
    start = time.perf_counter()
    concepts = cg.SAE(folder, layer="transformer.h.3")
    report = cg.evaluate(
        model, data, fit_data=fit_data, concepts=concepts, metrics=metrics, device="cpu", progress=False
    )
    tokens = report["reconstruction"].table["positions"].item()
    print(f"| {tokens:,} | {gigabytes('VmHWM') - before:.2f} | {time.perf_counter() - start:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("treebank", type=Path)
    parser.add_argument("--sentences", type=int, default=20)
    given = parser.parse_args()
    print("| tokens | GB above the model and the dictionary | seconds |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        write_dictionary(Path(folder))
        for sentences in (given.sentences, 10 * given.sentences):
            arguments = (given.treebank, Path(folder), sentences)
            process = multiprocessing.get_context("spawn").Process(target=measure, args=arguments)
            process.start()
            process.join()


if __name__ == "__main__":
    main()
