import re
import shutil

import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from study.support import CUES, FILLERS, MOODS, SHORT, create_texts, design, planted_words, serving, write_texts
from study.test_commands import STUDY, command
from torch import nn

import conceptgauge as cg
from conceptgauge.errors import InputError
from conceptgauge.study.manifest import open_study
from conceptgauge.study.words import excerpt, find_phrase, marked_words, pieces, word_spans, words_of

VOCABULARY = ["", *CUES, *FILLERS]


def tokenize(texts):
    rows = [torch.tensor([VOCABULARY.index(word) for word in text.split()]) for text in texts]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


class WordCounter(nn.Module):
    """Unit 0 finds the first cue word and unit 1 the second. Unit 2 fires on the others and is not used."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding.from_pretrained(torch.eye(3)[[2, 0, 1] + [2] * len(FILLERS)])
        self.counts = nn.Flatten()

    def forward(self, input_ids, attention_mask):
        return self.counts((self.words(input_ids) * attention_mask[..., None]).sum(1))[:, :2]


def marks_of(manifest, condition):
    explanations = manifest.conditions[condition].explanations
    return [
        (item, [marked_words(item.text, figure.marks) for figure in explanations[item.id]])
        for item in manifest.items()
        if item.id in explanations
    ]


def test_a_models_concepts_mark_the_word_that_it_goes_by(tmp_path):
    texts, labels, _ = planted_words(0)
    cg.study.create(
        cg.Model(WordCounter(), tokenizer=tokenize),
        cg.Data(texts, labels=labels, class_names=MOODS),
        concepts={"tokens": cg.Units("words"), "pooled": cg.Units("counts")},
        design=design(**SHORT),
        out=tmp_path / "study",
    )
    manifest = open_study(tmp_path / "study").manifest
    for name in ("tokens", "pooled"):
        marked = marks_of(manifest, name)
        assert len(marked) == 5 and all(words == [[CUES[item.prediction]]] for item, words in marked)
        for row, cue in zip(manifest.conditions[name].panel, CUES, strict=True):
            assert [marked_words(passage.text, passage.marks) for passage in row.passages] == [[cue]] * 3
            assert not {p.text for p in row.passages} & {i.text for block in manifest.blocks for i in block.test}


def test_a_config_of_ready_made_texts_gives_a_study_and_a_pilot(text_source, tmp_path):
    folder = shutil.copytree(text_source, tmp_path / "source")
    config = '[passages]\nitems = "texts.csv"\n[passages.conditions.cue]\npath = "cue.csv"\n'
    (folder / "study.toml").write_text(config + STUDY, encoding="utf-8")
    command("create", folder / "study.toml", "--out", tmp_path / "study")
    manifest = open_study(tmp_path / "study").manifest
    assert all(words == [[CUES[item.prediction]]] for item, words in marks_of(manifest, "cue"))
    report = cg.study.simulate(tmp_path / "study", participants=5)
    accuracy = report["simulated_utility"].table.set_index("condition")["accuracy"]
    assert accuracy["cue"] == pytest.approx(0.95)  # always right, but for the one guess in ten
    assert accuracy["random"] < accuracy["cue"] and "which words occur" in report.warnings[0]


def test_a_concept_keeps_its_own_style_and_a_weight_near_zero_has_no_sign(text_source, tmp_path):
    shutil.copy(text_source / "texts.csv", tmp_path)
    marks = pd.read_csv(text_source / "cue.csv").assign(weight=-0.003)
    rows = [marks.assign(concept=[f"topic{(row + shift) % 8}" for row in marks.index]) for shift in (0, 3)]
    pd.concat(rows).to_csv(tmp_path / "cue.csv", index=False)
    with serving(create_texts(tmp_path, tmp_path / "study", blocks=1, training_trials=12, quiz=[])) as visitor:
        pages = ""
        for person in (visitor(), visitor(), visitor()):
            person.consent()
            person.go_on("1 / 1")
            pages += person.go_on('name="answer"')
    styles = set(re.findall(r'>(topic\d)</bdi>\s*<mark class="(.+?)"', pages))
    assert len(styles) == len(dict(styles)) == len(set(dict(styles).values())) == 8
    assert ">0.00<" in pages and "\u22120.00" not in pages


def test_texts_stay_text_and_copies_count_as_one(tmp_path):
    texts = [f"<b>{{{{ 7*7 }}}}</b> 第{number % 24}条 & 很好吃 👍" for number in range(48)]
    items = {"id": range(48), "text": texts, "label": ["a", "b"] * 24, "model_prediction": list("aabb") * 12}
    pd.DataFrame(items).to_csv(tmp_path / "texts.csv", index=False)
    pd.DataFrame({"id": range(48), "words": "好吃", "concept": "<i>"}).to_csv(tmp_path / "cue.csv", index=False)
    with pytest.raises(InputError, match="6 distinct texts"):
        create_texts(tmp_path, tmp_path / "study")
    with serving(create_texts(tmp_path, tmp_path / "study", **SHORT)) as visitor:
        pages = ""
        for person in (visitor(), visitor(), visitor()):
            person.consent()
            pages += person.go_on("passage")
    assert '很<mark class="m0">好吃</mark> 👍' in pages and "&lt;b&gt;{{ 7*7 }}" in pages
    assert "<b>" not in pages and "<i>" not in pages


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("r99,crisp,Texture,0.75,", "line 50: no item has the id 'r99'"),
        ("r0,cris,Texture,0.75,", "line 50: 'cris' is not among the whole words"),
        ("r0,crisp,Texture,0.5,", "line 50: this concept already has the weight 0.75"),
        ("r0,crisp,Taste,3,", "line 50: a weight is a share from -1 to 1"),
        ("r0,crisp,Taste,much,", "line 50"),
        ("r0,crisp,Taste,0.1,999", "line 50: 'crisp' starts at"),
    ],
)
def test_a_faulty_mark_names_its_line(text_source, tmp_path, row, message):
    shutil.copy(text_source / "texts.csv", tmp_path)
    marks = pd.read_csv(text_source / "cue.csv").assign(start=None).to_csv(index=False)
    (tmp_path / "cue.csv").write_text(marks + row)
    with pytest.raises(InputError, match=message):
        create_texts(tmp_path, tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_words_are_found_whole_in_any_script():
    assert words_of("Don\u2019t, CAFÉ 好吃!") == ["don't", "café", "好", "吃"]
    assert find_phrase("Not bad, not  BAD; badly", "not bad") == [(0, 7), (9, 17)]


@given(st.text("ab é好👍\n'.", max_size=400), st.data())
def test_marking_changes_no_character_and_an_excerpt_keeps_its_word(text, data):
    spans = word_spans(text)
    marks = [data.draw(st.sampled_from(spans))] if spans else []
    cut = pieces(text, [marks])
    assert "".join(piece for piece, _ in cut) == text
    passage = excerpt(text, marks)
    assert marked_words(passage.text, passage.marks) == [piece for piece, owner in cut if owner == 0]


@pytest.mark.slow
def test_marking_the_planted_word_helps_over_twenty_seeds(tmp_path):
    tables = []
    for seed in range(20):
        folder = create_texts(write_texts(tmp_path / f"{seed}", seed), tmp_path / f"study{seed}", seed=seed)
        tables.append(cg.study.simulate(folder, seed=seed)["simulated_utility"].table.set_index("condition"))
    mean = sum(table[["utility", "accuracy"]] for table in tables) / 20
    wins = sum(table["accuracy"]["cue"] > table["accuracy"][["baseline", "random"]].max() for table in tables)
    print(mean, f"\nthe cue leads in {wins} of 20 seeds")
    assert mean["utility"]["cue"] > max(1, mean["utility"]["random"], mean["utility"]["control"])
