"""Constructed tasks with a planted cue, and a scripted participant."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
from fastapi.testclient import TestClient
from PIL import Image

from conceptgauge import study
from conceptgauge.study.database import Database
from conceptgauge.study.manifest import open_study, write_study
from conceptgauge.study.web import make_app

CLASSES = ("cat", "dog")
SHORT = {"blocks": 2, "training_trials": 2, "test_trials": 2, "practice_trials": 1}
RIGHT_QUIZ, WRONG_QUIZ = {"q0": "1", "q1": "0"}, {"q0": "0", "q1": "0"}
LINK = {"PROLIFIC_PID": "5f0aabbccddeeff001122334", "STUDY_ID": "study1", "SESSION_ID": "session1"}
QUESTION = 'name="answer"'
MOODS, CUES = ("好评", "差评"), ("crisp", "soggy")
FILLERS = [
    "the",
    "a",
    "we",
    "had",
    "it",
    "was",
    "and",
    "with",
    "our",
    "table",
    "waiter",
    "lunch",
    "dinner",
    "soup",
    "bread",
    "wine",
    "salad",
    "came",
    "after",
    "before",
]


def design(**options):
    return study.Design(**{"consent": "Please agree.", "debrief": "That was all.", **options})


def planted_cue(seed, count=48):
    """Images, cue masks, labels and predictions. The model goes by the colour of one small patch among large ones."""
    random = np.random.default_rng(seed)
    images, masks = np.full((count, 48, 48, 3), 128, np.uint8), np.zeros((count, 48, 48), bool)
    labels, predictions = np.arange(count) % 2, np.arange(count) // 2 % 2
    for image, mask, prediction in zip(images, masks, predictions, strict=True):
        for y, x in random.integers(34, size=(6, 2)):
            image[y : y + 14, x : x + 14] = random.integers(256, size=3)
        y, x = random.integers(40, size=2)
        mask[y : y + 8, x : x + 8] = True
        image[mask] = [(230, 40, 40), (40, 40, 230)][prediction]
    return images, masks, labels, predictions


def write_pictures(folder, seed=0, count=48):
    images, masks, labels, predictions = planted_cue(seed, count)
    for name in ("images", "cue"):
        (folder / name).mkdir(parents=True)
    rows = ["image,label,model_prediction"]
    for number, (image, mask) in enumerate(zip(images, masks, strict=True)):
        Image.fromarray(image).save(folder / "images" / f"{number}.png")
        Image.fromarray(np.where(mask[..., None], image, image // 4)).save(folder / "cue" / f"{number}.png")
        rows.append(f"{number}.png,{CLASSES[labels[number]]},{CLASSES[predictions[number]]}")
    (folder / "items.csv").write_text("\n".join(rows) + "\n")
    return folder


def create(source, out, name="cue", **options):
    conditions = {name: {"path": source / "cue", "highlight": "spotlight", "panel": source / "cue" / "0.png"}}
    study.create_from_pictures(
        source / "items.csv", images=source / "images", conditions=conditions, design=design(**options), out=out
    )
    return out


def planted_words(seed, count=48):
    """Texts, labels and predictions. The model goes by one word among thirteen."""
    random = np.random.default_rng(seed)
    labels, predictions = np.arange(count) % 2, np.arange(count) // 2 % 2
    texts = [" ".join(random.permutation([CUES[said], *random.choice(FILLERS, 12)])) for said in predictions]
    return texts, labels, predictions


def write_texts(folder, seed=0):
    texts, labels, predictions = planted_words(seed)
    ids = [f"r{number}" for number in range(len(texts))]
    folder.mkdir(parents=True, exist_ok=True)
    items = {"id": ids, "text": texts, "label": np.take(MOODS, labels), "model_prediction": np.take(MOODS, predictions)}
    pd.DataFrame(items).to_csv(folder / "texts.csv", index=False)
    marks = {"id": ids, "words": np.take(CUES, predictions), "concept": "Texture", "weight": 0.75}
    pd.DataFrame(marks).to_csv(folder / "cue.csv", index=False)
    return folder


def create_texts(source, out, **options):
    study.create_from_texts(
        source / "texts.csv", conditions={"cue": source / "cue.csv"}, design=design(**options), out=out
    )
    return out


def query(folder, statement):
    with closing(sqlite3.connect(folder / "responses.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def stored(folder):
    return query(folder, "SELECT * FROM participants"), query(folder, "SELECT * FROM answers")


def exported(folder, **options):
    study.export(folder, out=folder.parent / "export", **options)
    return {path.stem: pd.read_csv(path, keep_default_na=False) for path in (folder.parent / "export").iterdir()}


def with_flipped_key(folder, out):
    """The same study, but the model's answer to every test item is the other one."""
    opened = open_study(folder)

    def flipped(block):
        return replace(block, test=tuple(replace(item, prediction=1 - item.prediction) for item in block.test))

    manifest = opened.manifest
    write_study(
        out,
        replace(manifest, practice=flipped(manifest.practice), blocks=tuple(map(flipped, manifest.blocks))),
        opened.pictures,
    )
    return out


@contextmanager
def serving(folder):
    """Yields a function that makes a new visitor to the study."""
    opened = open_study(folder)
    with closing(Database(folder, opened, create=True)) as database:
        app = make_app(opened, database)
        yield lambda: Visitor(TestClient(app, follow_redirects=False), opened.manifest)


@contextmanager
def server_process(folder, port=0):
    command = [sys.executable, "-m", "conceptgauge", "study", "serve", str(folder), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


class Visitor:
    def __init__(self, client, manifest):
        self.client = client
        self.says = {item.picture or item.text: item.prediction for item in manifest.items()}

    def page(self):
        return self.client.get("/").text

    def consent(self, **link):
        self.client.get("/", params=link)
        return self.client.post("/start", data={"consent": "yes", **link})

    def form(self, page, *, right=True, quiz=RIGHT_QUIZ):
        form = {"position": re.search(r'name="position" value="(\d+)"', page)[1]}
        if QUESTION in page:
            key = self.says[(passages_in(page) or pictures_in(page))[0]]
            return form | {"answer": str(key if right else 1 - key)}
        return form | quiz if 'name="q0"' in page else form

    def go_on(self, until='class="code"', **choices):
        """Answer until a page holds `until` or the study ends, and return that page."""
        while until not in (page := self.page()) and 'name="position"' in page:
            assert self.client.post("/answer", data=self.form(page, **choices)).status_code == 303
        return page


def pictures_in(page):
    return re.findall(r'src="pictures/([^"]+)"', page)


def passages_in(page):
    return re.findall(r'<p class="passage" dir="auto">(.*?)</p>', page)
