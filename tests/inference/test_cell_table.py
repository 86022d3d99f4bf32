import numpy as np
import pandas as pd
import pytest

from cervai.inference.cell_table import CellTable


def drawn(count, seed):
    rng = np.random.default_rng(seed)
    shapes = [
        rng.random((n, 2), np.float32) if n >= 0 else None for n in rng.integers(-1, 5, count)
    ]
    rows = {
        "x": np.arange(count),
        "y": rng.integers(0, 999, count),
        "prediction": pd.Series(rng.choice(["NA", "", "héllo", "1"], count), dtype="str"),
        "p:a b": np.where(rng.random(count) < 0.2, np.nan, rng.random(count)),
        "flagged": rng.random(count) < 0.5,
        "outline": pd.Series(shapes, dtype=object),
    }
    return CellTable(pd.DataFrame(rows), rng.random((count, 4)).astype(np.float16))


@pytest.mark.parametrize("count", [0, 1, 40])
def test_a_saved_table_comes_back_whole(tmp_path, count):
    cells = drawn(count, count)
    cells.save(tmp_path / "cells")
    again = CellTable.load(tmp_path / "cells")
    pd.testing.assert_frame_equal(again.rows, cells.rows)
    np.testing.assert_array_equal(again.embeddings, cells.embeddings)
    assert CellTable.load(tmp_path / "cells", embeddings=False).embeddings.shape == (count, 0)


def test_embeddings_and_ids_follow_their_rows():
    first, second = drawn(5, 0), drawn(3, 1)
    cells = CellTable.joined([first, drawn(0, 2), second]).take(np.array([6, 0]))
    assert list(cells.ids) == [second.ids[1], first.ids[0]]
    np.testing.assert_array_equal(cells.embeddings, [second.embeddings[1], first.embeddings[0]])
