import codecs

import pandas as pd
from study.support import QUESTION, WRONG_QUIZ, exported, query, serving
from study.test_commands import command

from conceptgauge import study


def test_status_counts_each_fate_while_the_server_runs(short_study):
    folder = short_study()
    assert study.status(folder)["started"].tolist() == [0, 0, 0] and not (folder / "responses.sqlite").exists()
    with serving(folder) as visitor:
        fates = [{}, {}, {"right": False}, {"quiz": WRONG_QUIZ}, {"until": QUESTION}, {"until": QUESTION}]
        for fate in fates:
            person = visitor()
            person.consent()
            person.go_on(**fate)
        query(folder, "UPDATE participants SET condition = 'cue', started = last_seen - 60 * number * number")
        query(folder, "UPDATE participants SET last_seen = last_seen - 1801 WHERE number = 6")
        counts, printed = study.status(folder).set_index("condition"), command("status", folder)
    assert counts.loc["cue"].round(3).to_dict() == {
        "started": 6,
        "in_progress": 1,
        "expired": 1,
        "failed_quiz": 1,
        "finished": 3,
        "excluded": 1,
        "usable": 2,
        "median_minutes": 4,
    }
    assert pd.isna(counts.loc["baseline", "median_minutes"]) and "nobody finished" in printed
    assert printed.splitlines()[-1].split() == ["cue", "6", "1", "1", "1", "3", "1", "2", "4.0"]


def test_status_does_not_depend_on_scored_answers(short_study):
    folder = short_study()
    with serving(folder) as visitor:
        person = visitor()
        person.consent()
        person.go_on()
    before = command("status", folder)
    query(folder, "UPDATE answers SET answer = 1 - answer WHERE kind = 'test'")
    assert command("status", folder) == before


def test_exported_chinese_has_the_mark_that_excel_needs_and_is_scored(short_study, tmp_path):
    folder = short_study(classes=["cat", "dog"], class_names=["猫", "狗"])
    with serving(folder) as visitor:
        for person in (visitor(), visitor(), visitor()):
            person.consent()
            person.go_on()
    assert set(exported(folder, prolific=True)["responses"]["answer"]) == {"猫", "狗"}
    assert [path.read_bytes().rfind(codecs.BOM_UTF8) for path in (tmp_path / "export").iterdir()] == [0] * 4
    assert study.score(tmp_path / "export" / "responses.csv")["utility"]["utility/cue"].value == 1
