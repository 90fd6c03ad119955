"""Reconstruction and recovered loss of a dictionary on distilgpt2, beside SAELens's `run_evals`, on one core.

    python benchmarks/dictionary_speed.py TREEBANK SAE [--tokens 8000] [--repeats 3]

TREEBANK has dev.conllu and test.conllu, and SAE is a folder in SAELens's layout for `transformer.h.3`. The data
and the fit data are long documents with that many tokens each, in windows of 128. Times are CPU times.
"""

import argparse
import time
from pathlib import Path

import datasets
import torch
import transformers
from documents import long_documents
from sae_lens import SAE, ActivationsStore
from sae_lens.evals import EvalConfig, run_evals
from sae_lens.load_model import HookedProxyLM
from sae_lens.training.activation_scaler import ActivationScaler
from timing import HEADING, print_ratios

import conceptgauge as cg
from conceptgauge import evaluation  # noqa: F401 (imported before the clock starts)
from conceptgauge.planning import catalogue  # noqa: F401

MODEL, BLOCK, BATCH, CONTEXT = "distilbert/distilgpt2", 3, 4, 128


@torch.inference_mode()
def needed_passes(model: torch.nn.Module, batches: list[torch.Tensor], fit_batches: list[torch.Tensor]) -> None:
    """The fit data up to the layer, for its mean. The data up to it once, and from there four times."""
    base = model.transformer

    def up_to_layer(tokens: torch.Tensor) -> torch.Tensor:
        states = base.wte(tokens) + base.wpe(torch.arange(tokens.shape[1]))
        return through(base.h[: BLOCK + 1], states)

    def through(blocks: torch.nn.ModuleList, states: torch.Tensor) -> torch.Tensor:
        for block in blocks:
            output = block(states)
            states = output[0] if isinstance(output, tuple) else output
        return states

    for tokens in fit_batches:
        up_to_layer(tokens)
    for tokens in batches:
        states = up_to_layer(tokens)
        is_scored = tokens[:, 1:] != model.config.eos_token_id
        is_scored[:, 0] = False
        for _ in ("clean", "spliced", "zero", "mean"):
            last = base.ln_f(through(base.h[BLOCK + 1 :], states))[:, :-1][is_scored]
            for rows, truth in zip(last.split(CONTEXT), tokens[:, 1:][is_scored].split(CONTEXT), strict=True):
                torch.nn.functional.cross_entropy(model.lm_head(rows), truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("treebank", type=Path)
    parser.add_argument("sae", type=Path)
    parser.add_argument("--tokens", type=int, default=8000)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(1)
    layer = f"transformer.h.{BLOCK}"
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    files = (given.treebank / f"{split}.conllu" for split in ("test", "dev"))
    data, fit_data = (cg.data.text(long_documents(file), tokens=given.tokens) for file in files)

    def tokens_of(texts: cg.Data) -> list[torch.Tensor]:
        """The windows that a run keeps."""
        documents = tokenizer([texts.item(sample) for sample in range(len(texts))], verbose=False)["input_ids"]
        windows = [window for ids in documents for window in torch.tensor(ids).split(CONTEXT - 1)]
        kept = int((torch.tensor(list(map(len, windows))).cumsum(0) < given.tokens).sum()) + 1
        return [torch.nn.functional.pad(window, (1, 0), value=tokenizer.bos_token_id) for window in windows[:kept]]

    def by_length(rows: list[torch.Tensor]) -> list[torch.Tensor]:
        rows = sorted(rows, key=len)
        pad = torch.nn.utils.rnn.pad_sequence
        return [pad(rows[start : start + BATCH], True, tokenizer.eos_token_id) for start in range(0, len(rows), BATCH)]

    batches, fit_batches = by_length(tokens_of(data)), by_length(tokens_of(fit_data))
    # SAELens is fastest on packed rows, which have no padding. They hold the same tokens.
    packed = torch.cat(tokens_of(data))
    packed = packed[: len(packed) // (4 * CONTEXT) * 4 * CONTEXT].reshape(-1, CONTEXT)

    def run_ours() -> None:
        metrics = [cg.Reconstruction(), cg.LossRecovered()]
        concepts = cg.SAE(given.sae, layer=layer)
        cg.evaluate(
            cg.Model(model, tokenizer=tokenizer, max_length=CONTEXT),
            data,
            fit_data=fit_data,
            concepts=concepts,
            metrics=metrics,
            device="cpu",
            progress=False,
        )

    theirs = SAE.load_from_disk(given.sae)
    theirs.cfg.metadata.hook_name, theirs.cfg.metadata.prepend_bos = layer, False
    proxy = HookedProxyLM(transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval(), tokenizer)

    def run_theirs() -> None:
        rows = datasets.Dataset.from_dict({"tokens": packed.tolist()})
        store = ActivationsStore.from_sae(proxy, theirs, rows, context_size=CONTEXT, streaming=False)
        count = len(packed) // 4
        config = EvalConfig(
            batch_size_prompts=4,
            n_eval_reconstruction_batches=count,
            n_eval_sparsity_variance_batches=count,
            compute_kl=True,
            compute_ce_loss=True,
            compute_sparsity_metrics=True,
            compute_variance_metrics=True,
        )
        run_evals(theirs, store, proxy, ActivationScaler(), config)

    contenders = {
        "the passes that are needed": lambda: needed_passes(model, batches, fit_batches),
        "conceptgauge": run_ours,
        "SAELens": run_theirs,
    }
    torch.empty(31 * 2**20, dtype=torch.uint8)  # as conceptgauge does, so that glibc reuses large blocks
    print(HEADING)
    print_ratios("dictionary", contenders, given.repeats, time.process_time)


if __name__ == "__main__":
    main()
