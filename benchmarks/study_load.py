"""Scripted participants take a study all at once, and the server is killed midway.

    python benchmarks/study_load.py [--participants 200] [--think 1.0]

The script makes its own study, starts its own server on 127.0.0.1, and talks to nothing else. It exits with
status 1 if an acknowledged answer is lost or doubled, if someone does not finish, or if the conditions are uneven.
"""

import argparse
import http.client
import json
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
from PIL import Image

from conceptgauge import study

MOST_PARTICIPANTS = 500
MOST_SECONDS = 300
STEPS = 49  # the default design's pages between consent and the end


def make_study(folder):
    """The default design with five conditions. Its pictures weigh about as much as photographs."""
    pixels = np.random.default_rng(0)
    rows = ["image,label,model_prediction"]
    for place in ("images", "a", "b", "c"):
        (folder / place).mkdir()
        for number in range(48):
            coarse = Image.fromarray(pixels.integers(256, size=(40, 40, 3), dtype=np.uint8))
            coarse.resize((224, 224)).save(folder / place / f"{number}.jpg")
    rows += [f"{number}.jpg,{'xy'[number % 2]},{'xy'[number // 2 % 2]}" for number in range(48)]
    (folder / "items.csv").write_text("\n".join(rows))
    study.create_from_pictures(
        folder / "items.csv",
        images=folder / "images",
        conditions={name: folder / name for name in "abc"},
        design=study.Design(consent="A load test.", debrief="Done."),
        out=folder / "study",
    )
    return folder / "study"


def start_server(folder, port):
    command = [sys.executable, "-m", "conceptgauge", "study", "serve", str(folder), "--port", str(port)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with process.stdout:
        return process, int(re.fullmatch(r"http://127\.0\.0\.1:(\d+)/\n", process.stdout.readline())[1])


class Scripted:
    """Behaves like a browser: it follows redirects, fetches each picture once, and retries when the server is gone."""

    def __init__(self, number, port, deadline, think):
        self.pid, self.deadline, self.think = f"scripted{number}", deadline, think
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        self.random = random.Random(number)
        self.cookie, self.cached = "", set()
        self.sent, self.acknowledged, self.seconds = {}, [], defaultdict(list)
        self.retries = 0

    def request(self, kind, path, form=None):
        headers = {"Cookie": self.cookie, "Content-Type": "application/x-www-form-urlencoded"}
        while time.monotonic() < self.deadline:
            began = time.perf_counter()
            try:
                self.connection.request("POST" if form else "GET", path, form and urlencode(form).encode(), headers)
                response = self.connection.getresponse()
                body = response.read()
            except (OSError, http.client.HTTPException):
                self.connection.close()
                self.retries += 1
                time.sleep(0.25)
                continue
            self.seconds[kind].append(time.perf_counter() - began)
            self.cookie = response.getheader("Set-Cookie", self.cookie).split(";")[0]
            if response.status not in (200, 303, 409):
                raise RuntimeError(f"{path} gave status {response.status}")
            return response.status, body
        raise TimeoutError(f"{self.pid} did not finish in time")

    def take_part(self, together):
        self.request("page", f"/?PROLIFIC_PID={self.pid}")
        together.wait(60)
        self.request("consent", "/start", {"consent": "yes", "PROLIFIC_PID": self.pid})
        for _ in range(2 * STEPS):
            page = self.request("page", "/")[1].decode()
            if 'class="code"' in page:
                self.connection.close()
                return
            for picture in set(re.findall(r'src="(pictures/[^"]+)"', page)) - self.cached:
                self.request("picture", f"/{picture}")
                self.cached.add(picture)
            time.sleep(self.random.uniform(0, 2 * self.think))
            position = int(re.search(r'name="position" value="(\d+)"', page)[1])
            form = {"answer": self.random.randrange(2)} if 'name="answer"' in page else {}
            form = {"q0": 1, "q1": 0} if 'name="q0"' in page else form
            self.sent[position] = ",".join(map(str, form.values()))
            if self.request("answer", "/answer", {"position": position, **form})[0] == 303:
                self.acknowledged.append(position)
        raise RuntimeError(f"{self.pid} never reached the end")


def audit(folder, people):
    with closing(sqlite3.connect(folder / "responses.sqlite")) as database:
        stored = Counter(
            database.execute(
                "SELECT prolific_pid, a.position, answer FROM answers a JOIN participants ON participant = number"
            )
        )
        enrolled = database.execute("SELECT condition, status FROM participants").fetchall()
        intact = database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    acknowledged = Counter((p.pid, position, p.sent[position]) for p in people for position in p.acknowledged)
    sent = {(p.pid, *entry) for p in people for entry in p.sent.items()}
    return {
        "acknowledged": acknowledged.total(),
        "stored": stored.total(),
        "lost": len(acknowledged.keys() - stored.keys()),
        "doubled": sum(count > 1 for count in (acknowledged | stored).values()),
        "never_sent": len(stored.keys() - sent),
        "complete": sum(status == "complete" for _, status in enrolled),
        "conditions": dict(Counter(condition for condition, _ in enrolled)),
        "intact": intact,
    }


def run(folder, participants, think):
    server, port = start_server(folder, 0)
    began = time.monotonic()
    people = [Scripted(number, port, began + MOST_SECONDS, think) for number in range(participants)]
    together = threading.Barrier(participants)
    try:
        with ThreadPoolExecutor(participants) as pool:
            running = [pool.submit(person.take_part, together) for person in people]
            while (at_kill := sum(len(p.acknowledged) for p in people)) < participants * STEPS // 2:
                if all(future.done() for future in running):
                    break
                time.sleep(0.01)
            server.kill()
            server.wait()
            server, _ = start_server(folder, port)
            for future in running:
                future.result()
    finally:
        server.kill()
        server.wait()
    seconds = time.monotonic() - began
    latency = {}
    for kind in ("consent", "answer", "page", "picture"):
        times = 1000 * np.concatenate([person.seconds[kind] for person in people])
        percentiles = np.percentile(times, [50, 95, 99, 100]).round(1).tolist()
        latency[kind] = {"requests": len(times), **dict(zip(("p50", "p95", "p99", "max"), percentiles, strict=True))}
    found = {"seconds": round(seconds, 1), "killed_after": at_kill, "retries": sum(p.retries for p in people)}
    return found | audit(folder, people) | {"latency_ms": latency}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--participants", type=int, default=200)
    parser.add_argument("--think", type=float, default=1.0, help="mean seconds spent on a page")
    arguments = parser.parse_args()
    if not 5 <= arguments.participants <= MOST_PARTICIPANTS or not 0 <= arguments.think <= 3:
        parser.error(f"participants must be from 5 to {MOST_PARTICIPANTS}, and think from 0 to 3")
    with tempfile.TemporaryDirectory() as scratch:
        found = run(make_study(Path(scratch)), arguments.participants, arguments.think)
    print(json.dumps(found, indent=1))
    counts = found["conditions"].values()
    sound = found["intact"] and found["lost"] == found["doubled"] == found["never_sent"] == 0
    even = len(counts) == 5 and max(counts) - min(counts) <= 1
    return 0 if sound and even and found["complete"] == arguments.participants else 1


if __name__ == "__main__":
    sys.exit(main())
