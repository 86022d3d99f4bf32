"""Prediction from files: eager PyTorch, cervai, and its exports. Also memory and start-up."""

import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cervai
from benchmarks.turns import Turn, race, show
from cervai import hardware
from cervai.commands.export import save_exported
from cervai.imaging.reading import read_image
from cervai.inference.calibration import Calibration
from cervai.inference.folder import save_model
from cervai.inference.model import Model, ModelInfo
from cervai.models.classifier import Classifier


def untrained(backbone: str, size: int) -> Model:
    info = ModelInfo(
        variant="baseline",
        trained_on="nothing",
        synthetic=True,
        classes=["normal", "abnormal"],
        abnormal=["abnormal"],
        grades={},
        view="image",
        crop=None,
        turns=1,
    )
    network = Classifier(2, [backbone], size, pretrained=False).eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # Some gains start at zero, hiding any error.
            layer.weight.data.clamp_(min=0.3)
    return Model(info, [network], Calibration(info.is_abnormal))


def eager(model: Path, images: Path, turn: Turn) -> None:
    network = cervai.load(model).classifiers[0]
    network.to(memory_format=torch.contiguous_format)
    resize = transforms.Resize((network.spec["size"],) * 2)
    cells = ImageFolder(images, transforms.Compose([resize, transforms.ToTensor()]))
    while True:
        with torch.no_grad():
            for batch, _ in DataLoader(cells, 32):
                network(batch.to(hardware.device())).softmax(dim=1).cpu()
        turn(len(cells))


def ours(model: Path, images: Path, turn: Turn) -> None:
    hardware.keep_freed_memory()  # As `cervai predict` does.
    loaded = cervai.load(model)
    while True:
        turn(len(loaded.predict(images)))


def compare(given: Path | None, images: Path, work: Path, rounds: int) -> None:
    """`given` is a model of one network, without a segmenter."""
    model = cervai.load(given) if given else untrained("resnet50", 224)
    model = replace(model, info=model.info.model_copy(update={"turns": 1}))
    folders = {"cervai": work / "model"}
    save_model(model, folders["cervai"])
    if not torch.cuda.is_available():  # Exports run on the CPU.
        examples = [read_image(path) for path in islice(images.rglob("*.bmp"), 32)]
        for name, calibration in (("cervai, ONNX", None), ("cervai, int8", examples)):
            folders[name] = work / name
            save_exported(model, folders[name], calibration)
    contenders = {name: partial(ours, folder, images) for name, folder in folders.items()}
    results = race({"eager PyTorch": partial(eager, work / "model", images), **contenders}, rounds)
    spec = model.classifiers[0].spec
    show(f"Prediction with {spec['backbones'][0]} at {spec['size']} px", results)
    expected = cervai.load(work / "model").predict(images).filter(like="p:")
    for name, folder in folders.items():
        gap = np.abs(cervai.load(folder).predict(images).filter(like="p:") - expected).max(
            axis=None
        )
        ratio = results[name].over(results["eager PyTorch"])
        print(f"  {name} over eager: {ratio}; probabilities within {gap:.1e}", flush=True)


def _peak_of(*words: object) -> float:
    code = (
        "from benchmarks.turns import peak_memory; from cervai.cli.main import main; "
        "assert main() == 0; print(peak_memory())"
    )
    command = [sys.executable, "-c", code, *map(str, words)]
    return float(subprocess.check_output(command).split()[-1])


def _help_seconds() -> float:
    started = time.perf_counter()
    subprocess.check_output([sys.executable, "-m", "cervai", "--help"])
    return time.perf_counter() - started


def memory(images: Path, work: Path) -> None:
    """With a tiny network, since a large one's own memory would hide any growth."""
    save_model(untrained("test_resnet", 32), work / "tiny")
    (work / "many").mkdir()
    sources = []
    for index, path in enumerate(islice(images.rglob("*.bmp"), 100)):
        sources.append(work / f"{index}.bmp")
        Image.open(path).save(sources[-1])
    peaks, made = [], 0
    for count in (4_000, 40_000):
        for index, source in zip(range(made, count), cycle(sources)):
            (work / f"many/{index}.bmp").hardlink_to(source)
        made, out = count, work / f"out{count}"
        peaks.append(_peak_of("predict", work / "tiny", work / "many", "--out", out))
        assert len(pd.read_csv(out / "predictions.csv")) == count
    print(
        f"\ncervai predict: {peaks[0]:.2f} GB for 4,000 images, {peaks[1]:.2f} GB for 40,000: "
        f"{peaks[1] / peaks[0]:.2f} times\ncervai --help: {_help_seconds():.2f} s"
    )
