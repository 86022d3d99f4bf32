import json

import numpy as np
import shapely

from cervai.data.demo import draw_field
from cervai.data.readers import read_table
from cervai.evaluation.finding import match_points
from tests.helpers import save


def test_a_region_labels_the_cells_that_are_extracted_in_it(tmp_path):
    field, cells = draw_field(["NILM", "HSIL"], np.random.default_rng(100))
    save(tmp_path / "a.png", np.tile(field, (2, 2, 1)))
    region = {"geometry": shapely.box(0, 0, 384, 384).__geo_interface__}
    region["properties"] = {"objectType": "annotation", "classification": {"name": "HSIL"}}
    (tmp_path / "a.geojson").write_text(json.dumps([region]))
    found = read_table(tmp_path)
    places = found.rows[["x", "y"]].to_numpy()
    assert not found.marked
    assert (places < 384).all()
    assert len(match_points(np.array([cell[:2] for cell in cells]), places, 15)[0]) >= 5
