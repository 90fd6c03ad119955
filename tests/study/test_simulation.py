import io

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image
from study.support import create, planted_cue, with_flipped_key, write_pictures

from conceptgauge import study
from conceptgauge.study import learner
from conceptgauge.study.stimuli import marked


@pytest.fixture(scope="module")
def folder(source, tmp_path_factory):
    return create(source, tmp_path_factory.mktemp("pilot") / "study")


def test_it_is_called_simulated_everywhere_and_has_no_p_values(folder, tmp_path):
    report = study.simulate(folder, participants=3)
    found = report["simulated_utility"]
    assert {result.score for result in found} == {f"simulated_utility/{c}" for c in ("cue", "control", "random")}
    assert all("simulated" in result.meaning and "simulated" in result.warnings[0] for result in found)
    assert [result.p_value for result in found] == [None] * 3
    assert [plot.title for plot in report._document().plots] == ["Simulated utility"] * 2
    report.save(tmp_path / "run")
    for table in (tmp_path / "run" / "tables").iterdir():
        assert "simulated" in table.name and "p_value" not in table.read_text()
    assert not (folder / "responses.sqlite").exists()


def test_the_learner_never_sees_the_answer_key(folder, tmp_path):
    first, flipped = (
        study.simulate(place, participants=3)["simulated_utility"].table["accuracy"]
        for place in (folder, with_flipped_key(folder, tmp_path / "flipped"))
    )
    assert (first + flipped).tolist() == pytest.approx([1] * 4)


@pytest.mark.parametrize("style", ["spotlight", "jet", "inferno", "bright"])
def test_the_highlight_is_read_back_from_the_picture(style):
    image = planted_cue(0, 1)[0][0]
    y, x = np.mgrid[:48, :48]
    heat = np.exp(-((y - 12) ** 2 + (x - 33) ** 2) / 72)
    if style == "spotlight":
        picture = marked(Image.fromarray(image), heat)
    elif style == "bright":
        picture = Image.fromarray(np.uint8(255 * heat))
    else:
        picture = Image.fromarray(np.uint8(image / 2 + 127 * colormaps[style](heat)[..., :3]))
    picture.save(file := io.BytesIO(), "JPEG", quality=92)
    highlight = style if style in ("spotlight", "bright") else "warm"
    found = learner.highlighted(image / 255, learner.look_at(file.getvalue()), highlight)
    assert np.corrcoef(found, heat.ravel())[0, 1] > 0.75


@pytest.mark.slow
def test_marking_the_planted_cue_helps_over_twenty_seeds(tmp_path):
    tables = []
    for seed in range(20):
        folder = create(write_pictures(tmp_path / f"{seed}", seed), tmp_path / f"study{seed}", seed=seed)
        tables.append(study.simulate(folder, seed=seed)["simulated_utility"].table.set_index("condition"))
    mean = sum(table[["utility", "accuracy"]] for table in tables) / 20
    wins = sum(table["accuracy"]["cue"] > table["accuracy"][["baseline", "random"]].max() for table in tables)
    print(mean, f"\nthe cue leads in {wins} of 20 seeds")
    assert mean["accuracy"]["cue"] > mean["accuracy"][["baseline", "random"]].max()
    assert mean["utility"]["cue"] > max(1, mean["utility"]["random"])
