"""Train a small sparse autoencoder on distilgpt2, and ask whether its latents follow parts of speech."""

import argparse
from pathlib import Path

import torch
import transformers
from top_k import train_top_k

import conceptgauge as cg

MODEL, LAYER = "distilbert/distilgpt2", "transformer.h.3"
LATENTS, ACTIVE = 1024, 16


@torch.no_grad()
def activations(data: cg.Data) -> torch.Tensor:
    """tokens x channels. The first position is left out: its norm is far above the others'."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL)
    model.h = model.h[:4]
    model.ln_f = torch.nn.Identity()
    rows = []
    for sample in range(len(data)):
        tokens = tokenizer(tokenizer.bos_token + data.item(sample), return_tensors="pt")
        rows.append(model(**tokens).last_hidden_state[0, 1:])
    return torch.cat(rows)


def measure(treebank: Path, sentences: int) -> cg.Report:
    fit_data = cg.data.conllu(treebank / "dev.conllu", limit=4 * sentences)
    data = cg.data.conllu(treebank / "test.conllu", limit=sentences)
    rows = activations(fit_data)
    own, other_seed = (cg.Autoencoder(LAYER, train_top_k(rows, LATENTS, ACTIVE, seed)) for seed in (0, 1))
    metrics = [
        cg.Reconstruction(),
        cg.LossRecovered(),
        cg.SparseProbing(k=1),
        cg.UnitAgreement(),
        cg.Duplicates(),
        cg.DictionaryStability(others=[other_seed]),
        cg.Robustness(perturbation="typos"),
    ]
    fit_data = fit_data.select(slice(sentences))
    return cg.evaluate(f"hf:{MODEL}", data, fit_data=fit_data, concepts={"sae": own}, metrics=metrics)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", type=Path, help="a folder with dev.conllu and test.conllu")
    parser.add_argument("--sentences", type=int, default=200, help="to evaluate; four times as many are trained on")
    parser.add_argument("--out", type=Path, help="a new folder for the report")
    given = parser.parse_args()
    report = measure(given.treebank, given.sentences)
    print(report)
    if given.out:
        report.save(given.out)
