"""A constructed task with a planted cue, and a scripted participant."""

import re
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
from fastapi.testclient import TestClient
from PIL import Image

from conceptgauge import study
from conceptgauge.study.database import Database
from conceptgauge.study.manifest import open_study, write_study
from conceptgauge.study.web import make_app

CLASSES = ("cat", "dog")
SHORT = {"blocks": 2, "training_trials": 2, "test_trials": 2, "practice_trials": 1}
RIGHT_QUIZ, WRONG_QUIZ = {"q0": "1", "q1": "0"}, {"q0": "0", "q1": "0"}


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
        self.says = {item.picture: item.prediction for item in manifest.items()}

    def page(self):
        return self.client.get("/").text

    def consent(self, **link):
        self.client.get("/", params=link)
        return self.client.post("/start", data={"consent": "yes", **link})

    def form(self, page, *, right=True, quiz=RIGHT_QUIZ):
        form = {"position": re.search(r'name="position" value="(\d+)"', page)[1]}
        if 'name="answer"' in page:
            key = self.says[pictures_in(page)[0]]
            return form | {"answer": str(key if right else 1 - key)}
        return form | quiz if 'name="q0"' in page else form

    def go_on(self, until='class="code"', **choices):
        """Answer until a page holds `until` or the study ends, and return that page."""
        while until not in (page := self.page()) and 'name="position"' in page:
            assert self.client.post("/answer", data=self.form(page, **choices)).status_code == 303
        return page


def pictures_in(page):
    return re.findall(r'src="pictures/([^"]+)"', page)
