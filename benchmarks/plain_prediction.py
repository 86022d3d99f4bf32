"""The script that a user would write for a run: the same networks and turns, in eager torch.

python benchmarks/plain_prediction.py RUN IMAGES OUT
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torchvision.transforms.functional import resize, to_tensor

import cervai
from cervai.imaging.views import render
from cervai.inference.folder import networks

BATCH = 32


@torch.no_grad()
def predict(run: Path, images: Path, out: Path) -> None:
    model, device = cervai.load(run), "cuda" if torch.cuda.is_available() else "cpu"
    assert model.masker, "The run has no segmenter."
    (segmenter, mask_side), (classifier, side) = map(
        networks(model).get, ("segmenter", "classifier-0")
    )
    for network in (segmenter, classifier):
        network.to(memory_format=torch.contiguous_format)

    def batch_of(arrays: list[np.ndarray], side: int) -> torch.Tensor:
        return torch.stack([resize(to_tensor(each), [side, side]) for each in arrays]).to(device)

    paths, answers = sorted(images.iterdir()), []
    (out / "masks").mkdir(parents=True)
    for start in range(0, len(paths), BATCH):
        some, views = paths[start : start + BATCH], []
        cells = [np.array(Image.open(path).convert("RGB")) for path in some]
        inputs, turns = batch_of(cells, mask_side), range(model.masker.turns)
        maps = sum(segmenter(inputs.rot90(k, (2, 3))).rot90(-k, (2, 3)) for k in turns)
        for path, cell, logits in zip(some, cells, maps, strict=True):
            mask = (resize(logits, list(cell.shape[:2])) > 0).sum(0).byte().cpu().numpy()
            Image.fromarray(mask).save(out / "masks" / f"{path.stem}.png")
            views.append(render(model.info.view, cell, mask))
        inputs, turns = batch_of(views, side), range(model.info.turns)
        looks = [classifier(inputs.rot90(k, (2, 3))).softmax(1) for k in turns]
        answers += torch.stack(looks).mean(0).tolist()
    pd.DataFrame(answers, paths, model.classes).to_csv(out / "predictions.csv")


if __name__ == "__main__":
    predict(*map(Path, sys.argv[1:]))
