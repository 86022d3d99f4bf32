import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio

from cervai.imaging.cervigram.denoising import THRESHOLD, dnrf


def pixel_by_pixel(grey):
    padded = np.pad(grey, 5, mode="reflect").astype(float)
    result = grey.copy()
    for y, x in np.ndindex(grey.shape):
        window = padded[y : y + 11, x : x + 11]
        lines = window[5], window[:, 5], window.diagonal(), np.fliplr(window).diagonal()
        line = min((np.sort(np.delete(line, 5))[1:-1] for line in lines), key=np.var)
        if np.abs(line - grey[y, x]).mean() / 255 > THRESHOLD:
            result[y, x] = int(line.mean() + 0.5)
    return result


@pytest.mark.parametrize("shape", [(19, 26), (3, 7), (1, 1)])
@pytest.mark.parametrize("step", [1, 85, 255])  # Few levels make lines tie.
def test_it_equals_a_pixel_by_pixel_filter(shape, step):
    grey = np.uint8(step * np.random.default_rng(0).integers(0, 255 // step + 1, shape))
    assert np.array_equal(dnrf(grey), pixel_by_pixel(grey))


def test_channels_are_filtered_apart_and_the_input_is_kept():
    image = np.random.default_rng(1).integers(0, 256, (12, 9, 3), np.uint8)
    image.flags.writeable = False
    result = dnrf(image)
    assert result.dtype == np.uint8
    assert np.array_equal(result, np.dstack([pixel_by_pixel(image[..., k]) for k in range(3)]))


def test_impulses_are_mended_and_a_clean_image_is_left_alone():
    random = np.random.default_rng(2)
    clean = np.uint8(128 + gaussian_filter(random.normal(0, 200, (96, 96, 3)), (4, 4, 0)))
    impulses = 255 * random.integers(0, 2, clean.shape, np.uint8)
    noisy = np.where(random.random(clean.shape) < 0.1, impulses, clean)
    before, after = (peak_signal_noise_ratio(clean, image) for image in (noisy, dnrf(noisy)))
    assert after > before + 15
    assert np.array_equal(dnrf(clean), clean)


def test_a_thin_line_survives_where_a_dot_does_not():
    line = np.full((31, 31), 40, np.uint8)
    line[15] = 220
    dotted = line.copy()
    dotted[5, 20] = 220
    assert np.array_equal(dnrf(dotted), line)
