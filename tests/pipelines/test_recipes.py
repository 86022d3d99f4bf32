from pathlib import Path

import pytest

from cervai.config.recipes import EXPERIMENTS, KEYS, dump_settings, load_settings
from cervai.errors import InputError

RECIPE = "seed: 4\ndata:\n  abnormal: [NA, 007, no]\nclassifier:\n  learning_rate: 3e-5\n"


def loaded(tmp_path, text, **overrides):
    (tmp_path / "recipe.yaml").write_bytes(text.encode())
    return load_settings(str(tmp_path / "recipe.yaml"), overrides)


@pytest.mark.parametrize(
    "text",
    [
        RECIPE,
        "\ufeff" + RECIPE.replace("\n", "\r\n\r\n"),
        RECIPE.replace("seed", "Seed").replace("classifier:\n  ", "CLASSIFIER."),
    ],
)
def test_names_stay_text_however_the_recipe_was_saved(tmp_path, text):
    settings = loaded(tmp_path, text)
    assert (settings.seed, settings.classifier.learning_rate) == (4, 3e-5)
    assert settings.data.abnormal == ("NA", "007", "no")
    assert loaded(tmp_path, dump_settings(settings)) == settings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("My recipe\n" + RECIPE, "line 2"),
        (RECIPE + "seed: 5\n", "twice"),
        ("seed;4\n", "not a recipe"),
        ("gan:\n  epoch: 3\n", "gan.epochs"),
        ("with_several_datasets: yes\n", "indented"),
        ("With-Several-Datasets:\n  gan.epoch: 3\n", "gan.epochs"),
        ("with_several_dataset:\n  seed: 3\n", "mean with_several_datasets"),
        ("with_several_datasets:\n  data.also: b\n", "outside"),
        ("extends: recipe.yaml\n", "extends itself"),
    ],
)
def test_faults_are_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        loaded(tmp_path, text)


def test_flags_beat_the_recipe_which_beats_what_it_extends(tmp_path):
    settings = loaded(tmp_path, "extends: paper_vote\nseed: 4\ngan: {epochs: 7}\n", seed="9")
    assert (settings.seed, settings.gan.epochs, settings.gan.width) == (9, 7, 64)
    assert len(settings.classifier.members) == 7


def test_best_changes_only_with_several_datasets_and_what_extends_it_still_wins(tmp_path):
    mine = "extends: best\nclassifier: {tuned_blocks: 2}\n"
    for nothing in ({}, {"data.also": "null"}, {"data.also": "[]"}, {"data.also": ","}):
        assert not loaded(tmp_path, mine, **nothing).classifier.balanced
    by_flag = loaded(tmp_path, mine, **{"data.also": "b"})
    assert by_flag == loaded(tmp_path, mine + "data: {also: [b]}\n")
    assert (by_flag.classifier.balanced, by_flag.classifier.tuned_blocks) == (True, 2)
    assert loaded(tmp_path, dump_settings(by_flag)) == by_flag


def test_every_setting_is_documented():
    manual = (EXPERIMENTS.parent / "docs/settings.md").read_text(encoding="utf-8")
    assert [key for key in KEYS if f"{key.rpartition('.')[2]}`" not in manual] == []


@pytest.mark.parametrize("start", ["quick", "best", "paper", "saved", "cervigram"])
def test_a_backbone_that_is_named_keeps_its_own_ways(start, tmp_path):
    (tmp_path / "saved").write_text(dump_settings(load_settings(overrides={"pipeline": "roi"})))
    recipe = {"saved": str(tmp_path / "saved"), "cervigram": "quick"}.get(start, start)
    named = {"classifier.backbones": "vit_large_patch16_224"}
    ways = ("size", "depth", "tuned_blocks", "pooling")
    own = load_settings(recipe, named, start).classifier.picked(*ways)
    assert list(own.values()) == [None, None, None, "own"]
    assert load_settings(recipe, named | {"classifier.depth": 6}, start).classifier.depth == 6
    assert load_settings(recipe, {}, start).classifier.size


def test_a_saved_config_of_format_3_means_the_same_under_every_pipeline():
    saved = str(Path(__file__).parents[1] / "released/format-3/config.yaml")
    assert load_settings(saved, pipeline="screening") == load_settings(saved)


@pytest.mark.parametrize("name", ["cervixnet.wavelet", "cervixnet.contourlet"])
def test_another_transform_changes_nothing_else_of_cervixnet(name):
    other = load_settings(overrides={"classifier.backbones": name}, pipeline="cervigram")
    usual = load_settings(pipeline="cervigram")
    assert other.classifier.recipe({"backbones"}) == usual.classifier.recipe({"backbones"})


def test_slides_learns_cells_as_screening_does_and_keeps_its_own_tiles_and_sensitivity():
    quick, screening, slides = (load_settings(pipeline=p) for p in ("", "screening", "slides"))
    for section, own in (("finder", {"estimates_scale"}), ("classifier", {"size"})):
        assert getattr(slides, section).recipe(own) == getattr(screening, section).recipe(own)
    encoder = ("backbones", "depth", "pooling", "neck", "timm_options", "pretrained")
    assert slides.classifier.picked(*encoder) == quick.classifier.picked(*encoder)
    assert (slides.classifier.size, slides.sensitivity, slides.slides) == (112, 0.95, quick.slides)
