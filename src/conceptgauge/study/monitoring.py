"""How far a study has come. It shows no accuracy, so that nobody stops on a lucky result."""

import time
from pathlib import Path
from statistics import median

import pandas as pd

from conceptgauge.study.database import FILE
from conceptgauge.study.exclusions import Conduct, read_conduct
from conceptgauge.study.manifest import open_study


def status(study: str | Path) -> pd.DataFrame:
    """Count each condition's participants so far. It only reads, and is safe while the server runs.

    Everyone who `started` is `in_progress`, `expired`, `finished`, or has `failed_quiz`. Of the finished, the rules on
    catch trials and speed leave some `excluded` and the others `usable`. `median_minutes` is from consent to the last
    answer of those who finished, and NaN while nobody has.

    Args:
        study: The study folder.

    Examples:
        >>> cg.study.status("study")["usable"].min()  # doctest: +SKIP
        12
    """
    folder = Path(study)
    opened = open_study(folder)
    manifest = opened.manifest
    everyone = read_conduct(folder, opened) if (folder / FILE).exists() else []
    expired_before = time.time() - 60 * manifest.design.expire_minutes
    rows = []
    for name in manifest.conditions:
        group = [conduct for conduct in everyone if conduct.person.condition == name]
        rows.append({"condition": name, **_counts(group, expired_before)})
    return pd.DataFrame(rows)


def _counts(group: list[Conduct], expired_before: float) -> dict[str, float]:
    unfinished = [conduct.person for conduct in group if conduct.person.status == "active"]
    finished = [conduct for conduct in group if conduct.person.status == "complete"]
    expired = sum(person.last_seen <= expired_before for person in unfinished)
    excluded = sum(bool(conduct.excluded) for conduct in finished)
    minutes = [(conduct.person.last_seen - conduct.person.started) / 60 for conduct in finished]
    return {
        "started": len(group),
        "in_progress": len(unfinished) - expired,
        "expired": expired,
        "failed_quiz": len(group) - len(unfinished) - len(finished),
        "finished": len(finished),
        "excluded": excluded,
        "usable": len(finished) - excluded,
        "median_minutes": median(minutes) if minutes else float("nan"),
    }
