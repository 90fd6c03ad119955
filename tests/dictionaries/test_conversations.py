"""Conversations, JSON Lines, streams and the budget of tokens, in Python and from the command."""

import gzip
import itertools
import json
import tomllib

import numpy as np
import pandas as pd
import pytest
import transformers
from dictionaries import tiny
from toys import context_of

import conceptgauge as cg
from conceptgauge.cli import main
from conceptgauge.config import load_job

TEMPLATE = "{% for m in messages %}<|endoftext|>{{ m.role }}: the\n{{ m.content | trim }}\nthe{% endfor %}"
CHAT = [
    {"role": "system", "content": "dog"},
    {"role": "user", "content": " the cat "},
    {"role": "assistant", "content": ""},
    {"role": "user", "content": "user: the"},
    {"role": "assistant", "content": "é sat"},
]


def chat_model(template=TEMPLATE, **options):
    return cg.Model(tiny.network(), tokenizer=tiny.tokenizer(chat_template=template), **options)


def counted_texts(context, tokenizer):
    """For each sample: all that the model gets, and each run of tokens that count."""
    found = []
    for sample in range(len(context.data)):
        tokens = context.model.tokens([context.data.item(sample)])
        ids, is_counted = tokens.ids[0].tolist(), tokens.is_counted[0].tolist()
        runs = itertools.groupby(range(len(ids)), is_counted.__getitem__)
        found.append((ids, [tokenizer.decode([ids[place] for place in run]) for counts, run in runs if counts]))
    return found


@pytest.mark.parametrize(
    ("roles", "expected"),
    [(None, ["the cat", "user: the", "é sat"]), ("assistant", ["é sat"]), (["system"], ["dog"])],
)
def test_the_whole_template_runs_and_only_the_roles_own_words_count(roles, expected):
    model = chat_model(roles=roles)
    with context_of(model, cg.Data([CHAT])) as context:
        ((ids, counted),) = counted_texts(context, model.tokenizer)
    assert model.tokenizer.decode(ids) == model.tokenizer.apply_chat_template(CHAT, tokenize=False)
    assert counted == expected


def test_a_run_counts_them_beside_plain_texts_and_through_the_cache(tmp_path):
    concepts = cg.SAE(tiny.sae_lens_folder(tmp_path / "sae"))
    metrics = [cg.Reconstruction(rotations=3), cg.LossRecovered(), cg.Robustness(perturbation="typos")]
    data = cg.Data([CHAT, "the dog ran", CHAT[:2]])
    words = ["the cat", "user: the", "é sat", "the dog ran", "the cat"]
    count = sum(tiny.ids_of(text).shape[1] - 1 for text in words)
    for _ in range(2):
        report = cg.evaluate(chat_model(), data, concepts=concepts, metrics=metrics, cache=tmp_path / "cache")
        assert report["reconstruction"].table["positions"].item() == count
        assert report["loss_recovered"].table["predictions"].item() == count - 1


def test_an_edit_gets_each_content_and_leaves_the_template():
    seen = set()

    def edit(text):
        seen.add(text)
        return text

    metric = cg.Robustness(perturbation=cg.Perturbation("edit", function=edit))
    report = cg.evaluate(chat_model(), [CHAT, CHAT[:2]], concepts=cg.Units(tiny.LAYER), metrics=[metric])
    assert seen == {message["content"] for message in CHAT}
    assert report.results[0].value == pytest.approx(1)


def test_a_long_conversation_is_cut_with_a_warning(tmp_path):
    concepts = cg.SAE(tiny.sae_lens_folder(tmp_path))
    report = cg.evaluate(chat_model(max_length=29), [CHAT], concepts=concepts, metrics=[cg.Reconstruction(rotations=3)])
    assert report["reconstruction"].table["positions"].item() == 2
    assert any("cut off" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"template": None}, [CHAT], "chat template"),
        ({"template": "{{ raise_exception('Roles must alternate') }}"}, [CHAT], "Roles must alternate"),
        ({"roles": ["model"]}, [CHAT], "the role 'model'. Its roles are assistant, system, user"),
        ({"roles": ["user"]}, ["the cat"], "It has no conversations"),
        ({"task": "classification"}, [CHAT], "'next_token'"),
        ({}, [CHAT, [{"from": "human", "value": "cat"}]], "sample 1: message 1 .* `role`"),
    ],
)
def test_what_cannot_be_run_is_refused(options, inputs, message):
    with pytest.raises(cg.InputError, match=message), context_of(chat_model(**options), cg.Data(inputs)):
        pass


def json_lines(path, items):
    content = "".join(json.dumps(item) + "\n" for item in items).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_json_lines_hold_texts_conversations_and_records(name, tmp_path):
    items = [" cat ", CHAT, {"text": "dog", "meta": {}}, "", {"messages": CHAT, "text": "no"}]
    data = cg.data.text(json_lines(tmp_path / name, items))
    assert [getattr(item, "messages", item) for item in tiny.texts_of(data)] == ["cat", CHAT, "dog", CHAT]
    assert data.id(3) == f"{name}, line 5"
    assert cg.data.text(items[4:], column="text").item(0) == "no"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'"cat"\n{"text": \n', "line 2: not valid JSON"),
        ("a.jsonl", b'{"body": "cat"}', "line 1: it has no 'text', only body"),
        ("a.jsonl", b'{"text": null}', "line 1: expected a text"),
        ("a.jsonl", b'[{"role": "user", "content": [1]}]', "line 1: message 1 .* `content`"),
        ("a.jsonl", b'"\xff"', "in UTF-8"),
        ("a.jsonl.gz", b'"cat"', "Cannot read"),
        ("a.jsonl.gz", gzip.compress(b'"cat"\n')[:-9], "Cannot read"),
    ],
)
def test_a_bad_line_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(cg.InputError, match=message):
        cg.data.text(tmp_path / name)


def test_reading_stops_at_the_limit_or_the_budget(tmp_path):
    stream = iter(["0123456789"] * 100)
    assert len(cg.data.text(stream, limit=3)) == 3 and len(cg.data.text(stream, tokens=7)) == 7
    with pytest.raises(cg.InputError, match="`tokens` or `limit`"):
        cg.data.text(stream)
    assert len(list(stream)) == 90
    with pytest.raises(cg.InputError, match="one split or column"):
        cg.data.text({"train": ["cat"]})
    (tmp_path / "a.jsonl").write_text('"cat"\nbroken')
    table = {"format": "text", "path": str(tmp_path / "a.jsonl"), "limit": 1}
    with load_job(None, {"model": {"source": "hf:any"}, "data": table}) as job:
        assert len(job.data) == 1


@pytest.mark.parametrize(("budget", "windows", "is_short"), [(6, 2, False), (7, 3, False), (99, 5, True)])
def test_a_run_keeps_the_windows_up_to_the_one_that_reaches_the_budget(budget, windows, is_short):
    data = cg.data.text(["qwertyuio", "zxcvb"], tokens=budget)
    metrics = [cg.Reconstruction(rotations=3)]
    report = cg.evaluate(tiny.model(max_length=4), data, concepts=cg.Units(tiny.LAYER), metrics=metrics)
    assert report["reconstruction"].table["positions"].item() == min(3 * windows, 14)
    assert any(f"run as {windows} windows" in warning for warning in report.warnings)
    assert any("only 14 tokens" in warning for warning in report.warnings) == is_short


@pytest.mark.slow
def test_one_command_goes_from_chats_and_dictionaries_to_a_papers_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.network().save_pretrained("model")
    chat_model().tokenizer.save_pretrained("model")
    pairs = np.reshape(tiny.texts_of(tiny.sentences(120, 0)), (-1, 2))
    chats = [[{"role": "user", "content": asked}, {"role": "assistant", "content": said}] for asked, said in pairs]
    json_lines(tmp_path / "chats.jsonl", [{"messages": chat} for chat in chats])
    for k in (2, 6):
        tiny.sae_lens_folder(tmp_path / f"k{k}", k=k)
    options = "--sae k2 --sae k6 --role assistant --tokens 150 --max-norm-ratio 10 --paper --out run"
    monkeypatch.setattr("sys.argv", ["conceptgauge", "evaluate", "hf:model", "chats.jsonl", *options.split()])
    with pytest.raises(SystemExit) as end:
        main()
    assert not end.value.code
    config = tomllib.loads((tmp_path / "run/config.toml").read_text())
    assert config["model"]["roles"] == ["assistant"] and config["data"]["tokens"] == 150
    assert {"name": "loss_recovered", "max_norm_ratio": 10} in config["metrics"]
    assert 150 <= cg.Report.load("run")["reconstruction"].table["positions"].iloc[0] < 180
    assert pd.read_csv("run/sweep.csv")["l0"].round().unique().tolist() == [2, 6]
    assert "20 concepts, L0 2" in (tmp_path / "run/paper/tables/sweep.tex").read_text()
    assert list((tmp_path / "run/paper/figures").glob("sweep*l0*"))


@pytest.mark.slow
def test_on_a_real_chat_model_the_counted_tokens_are_the_contents(shared_data):
    """Its template adds a system prompt of its own."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sentences = tiny.texts_of(cg.data.conllu(shared_data / "ud_ewt/dev.conllu", limit=800))
    contents = np.reshape(sentences, (200, 4)).tolist()
    roles = ["user", "assistant"] * 2
    chats = [[{"role": role, "content": text} for role, text in zip(roles, own, strict=True)] for own in contents]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, clean_up_tokenization_spaces=False)
    with context_of(cg.Model(f"hf:{name}"), cg.Data(chats)) as context:
        found = counted_texts(context, tokenizer)
    assert [counted for _, counted in found] == contents
    assert [ids for ids, _ in found] == [tokenizer.apply_chat_template(chat, return_dict=False) for chat in chats]
