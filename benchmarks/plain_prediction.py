"""The script that a user would write for a run with one classifier, in eager torch.

python benchmarks/plain_prediction.py RUN IMAGES OUT
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms.functional import resize, to_tensor

from cervai.imaging.views import render
from cervai.models.saved import build_network

BATCH = 32
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def network(kind: Any, spec: dict[str, Any], weights: Path) -> torch.nn.Module:
    built = build_network(kind, spec)
    built.load_state_dict(load_file(weights))
    return built.eval().to(DEVICE).to(memory_format=torch.contiguous_format)


def batch_of(arrays: list[np.ndarray], side: int) -> torch.Tensor:
    return torch.stack([resize(to_tensor(each), [side, side]) for each in arrays]).to(DEVICE)


@torch.no_grad()
def predict(run: Path, images: Path, out: Path) -> None:
    saved = json.loads((run / "model/model.json").read_text())
    masks, [spec] = saved["segmenter"], saved["classifiers"]
    segmenter = network("segmenter", masks["spec"], run / "model/segmenter.safetensors")
    classifier = network("classifier", spec, run / "model/classifier-0.safetensors")
    paths, answers = sorted(images.iterdir()), []
    (out / "masks").mkdir(parents=True)
    for start in range(0, len(paths), BATCH):
        some, views = paths[start : start + BATCH], []
        cells = [np.array(Image.open(path).convert("RGB")) for path in some]
        inputs, turns = batch_of(cells, masks["size"]), range(masks["turns"])
        looks = [segmenter(inputs.rot90(k, (2, 3))).rot90(-k, (2, 3)) for k in turns]
        for path, cell, logits in zip(some, cells, torch.stack(looks).mean(0), strict=True):
            mask = (resize(logits, list(cell.shape[:2])) > 0).sum(0).byte().cpu().numpy()
            Image.fromarray(mask).save(out / "masks" / f"{path.stem}.png")
            views.append(render(saved["view"], cell, mask))
        inputs, turns = batch_of(views, spec["size"]), range(saved["turns"])
        looks = [classifier(inputs.rot90(k, (2, 3))).softmax(1) for k in turns]
        answers += torch.stack(looks).mean(0).tolist()
    pd.DataFrame(answers, paths, saved["classes"]).to_csv(out / "predictions.csv")


if __name__ == "__main__":
    predict(*map(Path, sys.argv[1:]))
