import numpy as np
import pytest
import shapely

from cervai.imaging.outlines import inside_of
from cervai.imaging.slides import scan_of
from cervai.inference.finding import Cell
from cervai.inference.outlining import Outliner


def by_darkness(windows):
    """Stands in for a trained segmenter."""
    return [(each[..., 0] < 200).astype(np.uint8) + (each[..., 0] < 100) for each in windows]


@pytest.mark.parametrize("scale", [1, 0.5])
def test_cells_are_measured_in_the_scans_own_pixels_and_microns(scale):
    pixels = np.full((300, 300, 3), 250, np.uint8)
    for x, y in [(100, 150), (170, 150), (290, 40)]:
        for radius, level in [(30, 150), (10, 50)]:
            pixels[inside_of(shapely.Point(x, y).buffer(radius), 0, 0, 300)] = level
    cells = [Cell(int(x * scale), int(y * scale)) for x, y in [(100, 150), (290, 40), (60, 260)]]
    outliner = Outliner(by_darkness, int(128 * scale))
    whole, cut, glass = outliner.describe(scan_of(pixels), scale, cells, microns=0.25)

    # Its neighbour shows in the window too.
    assert whole["cell_area"] == pytest.approx(np.pi * 30**2, rel=0.03)
    assert whole["nucleus_area_um2"] == pytest.approx(np.pi * 2.5**2, rel=0.05)
    assert shapely.Polygon(whole["outline"]).bounds == pytest.approx((70, 120, 130, 180), abs=1)
    assert (whole["cut_off"], cut["cut_off"]) == (False, True)
    assert np.max(cut["outline"]) == 300
    assert len(glass["outline"]) == 0
    assert np.isnan(glass["cell_area"])
