import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from cervai import InputError, load
from cervai.imaging.views import BEYOND_FIELD
from cervai.inference.calibration import Calibration
from cervai.inference.explain import grad_cam
from cervai.inference.folder import FORMAT
from cervai.inference.network import network_input
from cervai.models.classifier import Classifier
from cervai.models.torch_network import on_device
from cervai.pipelines.variants import VARIANTS
from tests.helpers import RELEASED, cell, cervai, in_new_process, save, save_cells, table


@pytest.mark.parametrize("variant", VARIANTS)
def test_predict_on_raw_files_gives_the_runs_own_probabilities(all_runs, demo, tmp_path, variant):
    assert cervai("predict", all_runs / variant / "model", demo, "--out", tmp_path) == 0
    own = table(all_runs / variant / "predictions.csv").drop(columns=["group", "label"])
    again = table(tmp_path / "predictions.csv")
    assert (list(again), len(again)) == (list(own), 60)
    again = again.set_index("image").loc[own["image"]]
    assert np.allclose(again.filter(like="p:"), own.filter(like="p:"), atol=1e-5)
    assert (tmp_path / "masks").exists() == (variant != "baseline")


def test_a_bad_file_costs_no_other_its_result(all_runs, tmp_path, refused):
    names = [f"in/ward {n % 3}/é{n}.png" for n in range(40)]
    save_cells(tmp_path, names)
    model = load(all_runs / "roi")
    expected = model.predict(tmp_path / "in").set_index("image")
    for name in names[1:40:19]:
        (tmp_path / name).write_text("?")
    status = cervai(
        "predict", all_runs / "roi", tmp_path / "in", "--out", tmp_path / "out", "--explain"
    )
    refused(status, "é20.png")
    rows = table(tmp_path / "out/predictions.csv")
    assert (len(rows), len(table(tmp_path / "out/errors.csv"))) == (37, 3)
    assert np.allclose(rows["p_abnormal"], expected["p_abnormal"][rows["image"]], atol=1e-5)
    for name in rows["image"]:
        size = Image.open(tmp_path / "in" / name).size
        mask, heat = (Image.open(tmp_path / f"out/{f}/{name}.png") for f in ("masks", "heatmaps"))
        assert mask.size == heat.size == size
        assert np.max(mask) <= 2


def test_files_arrays_and_pillow_images_predict_alike(all_runs, tmp_path):
    model, image = load(all_runs / "normal/model"), cell(3)[0]
    blank = np.full((1, 1, 3), 255, np.uint8)
    with pytest.warns(UserWarning, match="gone.png"):
        rows = model.predict(
            [save(tmp_path / "a.png", image), "gone.png", image, Image.fromarray(image), blank]
        )
    assert list(rows["prediction"].notna()) == [True, False, True, True, True]
    assert np.allclose(
        rows["p_abnormal"][[0, 2, 3]], model.predict(image)["p_abnormal"][0], atol=1e-5
    )
    assert model.predict([]).empty


def test_masks_of_files_named_by_a_table_stay_in_the_output_folder(all_runs, tmp_path):
    save_cells(tmp_path, ["a.png", "lists/b.png"])
    (tmp_path / "lists/todo.csv").write_text(f"image\n../a.png\n{tmp_path}/lists/b.png\n")
    assert (
        cervai("predict", all_runs / "roi", tmp_path / "lists/todo.csv", "--out", tmp_path / "out")
        == 0
    )
    assert len(list((tmp_path / "out/masks").rglob("*.png"))) == 2


def test_the_folder_needs_no_pickle_or_lightning(all_runs):
    folder = all_runs / "res_dcgan_roi/model"
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors", ".md"}
    code = "import sys, cervai; cervai.load(sys.argv[1]); print('lightning' in sys.modules)"
    assert in_new_process(code, folder).stdout.strip() == "False"


def test_a_damaged_or_newer_folder_is_refused(all_runs, tmp_path):
    folder = shutil.copytree(all_runs / "roi/model", tmp_path / "model")
    (folder / "segmenter.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        load(folder)
    (folder / "model.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        load(folder)


@pytest.mark.parametrize("name", ["classifier-0", "segmenter", "reviewer"])
def test_a_few_damaged_bytes_are_noticed(all_runs, tmp_path, name):
    for source, noise in ((all_runs / "roi", b"\0\1"), (RELEASED[-1], b"\xff\xff")):
        folder = shutil.copytree(source / "model", tmp_path / source.name)
        with (folder / f"{name}.safetensors").open("r+b") as file:
            file.seek(-600, 2)
            file.write(noise * 256)
        with pytest.raises(InputError, match=f"damaged .{name}"):
            load(folder)


@pytest.mark.parametrize("part", ["classifier", "segmenter"])
def test_nan_is_an_error_and_never_a_normal_cell(all_runs, part):
    model = load(all_runs / "roi")
    network = model.classifiers[0] if part == "classifier" else model.masker.network
    next(network.parameters()).data.fill_(torch.nan)
    with pytest.raises(InputError, match=f"{part} gives values that are not numbers"):
        model.predict(cell(0)[0])


def test_a_long_name_keeps_its_result_and_an_interruption_frees_the_folder(
    all_runs, tmp_path, monkeypatch
):
    save_cells(tmp_path / "in", ["a.png", "x" * 250 + ".png"])
    command = ["predict", all_runs / "roi", tmp_path / "in", "--out", tmp_path / "out"]

    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("cervai.commands.predict.write_csv", full)
        assert cervai(*command) == 2
    assert cervai(*command) == 0
    assert len(table(tmp_path / "out/predictions.csv")) == 2
    assert len(list((tmp_path / "out/masks").iterdir())) == 2


def test_pictures_of_a_point_at_the_edge_show_no_mirror_image(all_runs, tmp_path):
    save(tmp_path / "in/a.png", cell(0)[0])
    (tmp_path / "in/points.csv").write_text("file;cx;cy\na.png;8;40\n")
    columns = ["--data.image_column", "file", "--data.x_column", "cx", "--data.y_column", "cy"]
    command = ["predict", all_runs / "roi", tmp_path / "in/points.csv", "--explain", *columns]
    assert cervai(*command, "--out", tmp_path / "out") == 0
    mask, heat = (
        np.asarray(Image.open(tmp_path / f"out/{kind}/a.png.8_40.png"))
        for kind in ("masks", "heatmaps")
    )
    assert not mask[:, :40].any()
    assert (heat[:, :40] == BEYOND_FIELD).all() and heat[8:, 40:].std() > 0


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_grad_cam_finds_the_patch_that_decides_the_class(backbone):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    corners = [np.s_[y : y + 32, x : x + 32] for y in (0, 96) for x in (0, 96)]

    def picture(label, corner):
        image = random.integers(100, 156, (128, 128, 3), np.uint8)
        image[corner] = (255, 0, 0) if label else (0, 0, 255)
        return image

    network = Classifier(
        2, [backbone], 128, depth=1 if "vit" in backbone else None, pooling="mean", pretrained=False
    )
    optimiser, labels = torch.optim.Adam(network.parameters(), 3e-3), torch.arange(8) // 4
    for _ in range(25):
        images = [picture(label, corners[n % 4]) for n, label in enumerate(labels)]
        torch.nn.functional.cross_entropy(
            network(on_device(network_input(images, 128), network)), labels
        ).backward()
        optimiser.step()
        optimiser.zero_grad()
    for index, corner in enumerate(corners):
        heat = grad_cam(network.eval(), picture(1, corner), 1)
        assert np.argmax([heat[each].mean() for each in corners]) == index


def test_a_mean_ensemble_answers_with_its_members_mean(all_runs):
    models = [load(all_runs / name) for name in ("baseline", "roi")]
    info = models[0].info.model_copy(update={"averaged": True})
    plain = Calibration(info.is_abnormal)
    members, images = [model.classifiers[0] for model in models], [cell(n)[0] for n in range(4)]
    first, second, both = (
        replace(models[0], info=info, calibration=plain, classifiers=chosen).predict(images)[
            "p_abnormal"
        ]
        for chosen in (members[:1], members[1:], members)
    )
    assert not np.allclose(first, second, atol=1e-4)
    assert np.allclose(both, (first + second) / 2, atol=1e-6)


def test_one_changed_digit_in_the_description_is_damage(all_runs, tmp_path):
    description = shutil.copytree(all_runs / "baseline/model", tmp_path / "model") / "model.json"
    description.write_text(description.read_text().replace('"turns": 2', '"turns": 3'))
    with pytest.raises(InputError, match="was changed after it was written"):
        load(description.parent)
