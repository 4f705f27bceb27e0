import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw, ImageOps
from sklearn.datasets import load_digits

from confshape.data import array_files
from confshape.data.builtin import BUILTIN
from confshape.data.inputs import Reader
from confshape.data.options import Options
from confshape.data.preprocessing import Preprocessing
from confshape.errors import InputError

SMALL, MNIST = (Reader(Preprocessing.of_builtin(BUILTIN[name])) for name in ("digits", "mnist"))

LAYOUTS = {
    "as stored": lambda x: x,
    "no channel": lambda x: x[:, 0],
    "channel last": lambda x: x.transpose(0, 2, 3, 1),
    "colour first": lambda x: x.repeat(3, 1),
    "colour last": lambda x: x.repeat(3, 1).transpose(0, 2, 3, 1),
    "flat": lambda x: x.reshape(len(x), -1),
    "unit": lambda x: x / 255,
    "half precision": lambda x: (x / 255).astype(np.float16),
    "float bytes": lambda x: x.astype(np.float32),
    "lists": lambda x: x[:, 0].tolist(),
    "list of rows": lambda x: list(x.reshape(len(x), -1)),
    "list of arrays": lambda x: list(x[:, 0]),
    "tensor": lambda x: (torch.tensor(x) / 255).requires_grad_(),
    "list of tensors": lambda x: list(torch.tensor(x)),
    "pillow": lambda x: (Image.fromarray(image[0]) for image in x),
    "pillow on paper": lambda x: [Image.fromarray(255 - image[0]) for image in x],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("samples", [1, 3, 8, 64])
def test_every_layout_gives_the_same_samples(digits, layout, samples):
    x = digits.x[:samples]
    assert np.array_equal(SMALL.read(LAYOUTS[layout](x)).x, x)


def test_one_image_and_none(digits):
    image = digits.x[0, 0]
    for one in (image, image.ravel(), image[..., None], np.dstack([image] * 3), Image.fromarray(image)):
        assert np.array_equal(SMALL.read(one).x, digits.x[:1])
    assert SMALL.read([]).x.shape == SMALL.read(digits.x[:0]).x.shape == (0, 1, 8, 8)


def test_scikit_learns_digits_are_recognised():
    x, ours = load_digits().data, BUILTIN["digits"].load_independent(Path()).x
    assert np.array_equal(SMALL.read(x).x, ours)
    stated = Reader(replace(SMALL.preprocessing, options=Options(pixel_max=16)))
    assert np.array_equal(stated.read(x.astype(np.uint8)).x, ours)


@pytest.mark.filterwarnings("ignore:.*dark ink")
@given(
    arrays(np.uint8, (3, 8, 8)),
    st.lists(st.sampled_from([1, 1 / 16, 1 / 255]), min_size=3, max_size=3),
    st.booleans(),
)
def test_a_sample_is_never_read_by_its_neighbours(images, scales, whole):
    x = images * np.reshape(scales, (3, 1, 1))
    x = x.round() if whole else x
    try:
        together = SMALL.read(x).x
    except InputError as error:
        assert "pixel_max" in str(error)
        return
    assert np.array_equal(together, np.concatenate([SMALL.read(one).x for one in x]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x / 127.5 - 1, "index 0 has negative pixels"),
        (lambda x: np.where(np.arange(4)[:, None, None, None] == 2, np.nan, x), "index 2 holds NaN"),
        (lambda x: x * 257.0, "above 255"),
        (lambda x: x / 50, "scale is unclear"),
        (lambda x: x // 16, "no byte is above 15"),
        (lambda x: np.concatenate([x / 255, x]), "up to 1 and others up to 255"),
        (lambda x: x.reshape(4, 64)[:, 1:], r"shape \(4, 63\)"),
        (lambda x: x.reshape(4, 64, 1), r"shape \(4, 64, 1\)"),
        (lambda x: x[None], "shape"),
        (lambda x: x * 1j, "must be numbers"),
        (lambda x: None, "must be numbers"),
        (lambda x: [[1, 2], [3]], "cannot read it as an array"),
        (lambda x: "", "no such file"),
        (lambda x: "a" * 5000, "no such file"),
    ],
)
def test_unclear_arrays_are_refused(digits, change, message):
    with pytest.raises(InputError, match=message):
        SMALL.read(change(digits.x[:4]))


def test_an_inverted_array_is_left_alone_with_a_warning(digits):
    with pytest.warns(UserWarning, match="dark ink"):
        assert np.array_equal(SMALL.read(255 - digits.x).x, 255 - digits.x)


def seven(size=(400, 300), at=(40, 90), height=120, pen=12):
    image = Image.new("L", size)
    points = np.array([(0, 0), (0.7, 0), (0.25, 1)]) * height + at
    ImageDraw.Draw(image).line(points.ravel().tolist(), 255, pen, "curve")
    return np.asarray(image)


def photo(ink):
    """Blue ink on grainy paper, lit from one side, with a speck of dust."""
    light = np.linspace(130, 230, ink.shape[1]) + np.random.default_rng(0).normal(0, 3, ink.shape)
    light[-20:-17, -20:-17] = 30
    return Image.fromarray((light[..., None] * (1 - ink[..., None] / 255 * [0.9, 0.8, 0.4])).astype(np.uint8))


def turned(ink):
    image = Image.fromarray(np.rot90(255 - ink))
    image.getexif()[0x0112] = 6
    return image


def boxed(paper):
    return ImageOps.expand(ImageOps.expand(Image.fromarray(paper), 3, 0), 20, 255)


FILES = {
    "paper.PNG": lambda ink: Image.fromarray(255 - ink),
    "grey paper.bmp": lambda ink: Image.fromarray(120 - ink // 3),
    "palette.gif": lambda ink: Image.fromarray(255 - ink).convert("RGB").quantize(8),
    "one bit.tif": lambda ink: Image.fromarray(ink < 128),
    "16 bits.png": lambda ink: Image.fromarray(60000 - ink.astype(np.uint16) * 200),
    "float.tiff": lambda ink: Image.fromarray(ink / np.float32(255)),
    "black on nothing.png": lambda ink: Image.fromarray(np.dstack([0 * ink] * 3 + [ink])),
    "white on nothing.png": lambda ink: Image.fromarray(np.dstack([0 * ink + 255, ink])),
    "sheet on nothing.png": lambda ink: Image.fromarray(
        np.pad(np.dstack([255 - ink, 0 * ink + 255]), [(9, 9), (9, 9), (0, 0)])
    ),
    "print.jpg": lambda ink: Image.fromarray(255 - ink).convert("CMYK"),
    "photo.JPEG": photo,
    "turned.jpg": turned,
    "elsewhere.webp": lambda ink: Image.fromarray(seven((90, 200), (30, 120), 60, 6)),
    "form.png": lambda ink: boxed(255 - ink),
    "tilted form.png": lambda ink: boxed(255 - ink).rotate(1.5, Image.BICUBIC, fillcolor=255),
    "screenshot.png": lambda ink: ImageOps.expand(Image.fromarray(ink), 30, 255),
    "thin pen.png": lambda ink: Image.fromarray(255 - seven((2000, 1500), (900, 300), 900, 6)),
}


@pytest.mark.parametrize("name", FILES)
def test_files_come_into_the_frame(tmp_path, name):
    image = FILES[name](seven())
    image.save(tmp_path / name, **({"exif": image.getexif()} if image.getexif() else {}))
    found, clean = MNIST.read(tmp_path / name).x[0, 0], MNIST.read(Image.fromarray(seven())).x[0, 0]
    assert np.corrcoef(found.ravel(), clean.ravel())[0, 1] > 0.88
    assert found.max() > 200
    assert (found.max(1) > 64).sum() in (20, 21)
    assert np.tensordot(np.indices((28, 28)), found) / found.sum() == pytest.approx([14, 14], abs=0.1)


@pytest.mark.parametrize("pen", [6, 20])
@pytest.mark.parametrize("bars", [(20, 180), (20, 100, 180)], ids=["nought", "eight"])
def test_a_square_digit_is_no_box(pen, bars):
    ink = np.zeros((220, 140), np.uint8)
    ink[20:180, 20 : 20 + pen] = ink[20:180, 120 - pen : 120] = 255
    for row in bars:
        ink[row : row + pen, 20:120] = 255
    found = MNIST.read(Image.fromarray(ink)).x[0, 0]
    assert ((found[9] > 128).sum() > 1, found[9, 14], found.max()) == (True, 0, 255)


def test_a_dot_in_a_square_nought_is_no_character():
    ink = np.zeros((220, 140), np.uint8)
    ink[20:200, 20:120] = 255
    ink[30:190, 30:110] = 0
    ink[102:118, 62:78] = 255
    found = MNIST.read(Image.fromarray(ink)).x[0, 0]
    assert found[9, 14] == 0 < found[9].max()


def test_a_straight_one_in_a_screenshot_is_a_one():
    ink = np.zeros((200, 200), np.uint8)
    ink[30:170, 90:110] = 255
    picture = Image.fromarray(ink)
    assert np.array_equal(MNIST.read(ImageOps.expand(picture, 30, 255)).x, MNIST.read(picture).x)


def test_a_blank_picture_is_named(tmp_path):
    Image.new("L", (50, 60), 255).save(tmp_path / "empty.png")
    with pytest.warns(UserWarning, match=r"empty\.png is blank"):
        MNIST.read(tmp_path)


def test_without_reframing_margins_stay():
    ink = seven((280, 280))
    reader = Reader(Preprocessing.of_builtin(BUILTIN["mnist"], reframe=False))
    found = reader.read(Image.fromarray(255 - ink)).x[0, 0]
    assert found == pytest.approx(ink.reshape(28, 10, 28, 10).mean((1, 3)), abs=1)


@given(arrays(np.uint8, st.tuples(st.integers(1, 40), st.integers(1, 40))))
@pytest.mark.filterwarnings("ignore:input is blank")
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_picture_becomes_a_sample(grey):
    found = MNIST.read(Image.fromarray(grey)).x
    assert (found.shape, found.dtype) == ((1, 1, 28, 28), np.uint8)


def test_folders_are_searched_in_order(digits, tmp_path):
    for folder in ("b", ".git", "__MACOSX"):
        (tmp_path / folder).mkdir()
    Image.fromarray(digits.x[0, 0]).save(tmp_path / "a.PNG")
    np.savez(tmp_path / "c.npz", digits.x[3])
    np.save(tmp_path / "b" / "z.npy", digits.x[1:3])
    for name in ("._a.png", ".git/a.png", "__MACOSX/a.png", "Thumbs.db"):
        (tmp_path / name).write_text("no image")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    found = SMALL.read(str(tmp_path))
    assert np.array_equal(found.x, digits.x[:4])
    assert found.names == [f"{tmp_path}/{name}" for name in ("a.PNG", "b/z.npy[0]", "b/z.npy[1]", "c.npz[0]")]


def encoded(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


PICTURE = Image.fromarray(seven())
BAD_FILES = {
    "empty.png": (b"", "not an image"),
    "notes.doc": (b"1,2,3", "not an image"),
    "table.csv": (b"a,b,c\n1,2,3", "3 columns, which are the pixels neither"),
    "cut.png": (encoded(lambda file: PICTURE.save(file, "png"))[:300], "truncated"),
    "cut.jpg": (encoded(lambda file: PICTURE.save(file, "jpeg"))[:1500], "truncated"),
    "pages.tif": (
        encoded(lambda file: PICTURE.save(file, "tiff", append_images=[PICTURE])),
        "several frames",
    ),
    "large.pgm": (b"P5 10000 10000 255 ", "from 1 to 80,000,000"),
    "huge.pgm": (b"P5 100000 100000 255 ", "limit of 80,000,000"),
    "objects.npy": (encoded(lambda file: np.save(file, [{}])), "never loaded"),
    "cut.npy": (encoded(lambda file: np.save(file, np.ones((2, 64))))[:200], "NumPy file"),
    "large.npz": (encoded(lambda file: np.savez_compressed(file, x=np.zeros(2000))), "limit is 10,000"),
    "two.npz": (encoded(lambda file: np.savez(file, a=[1], b=[2])), "no array named x, only a, b"),
    "text.npz": (b"text", "not a zip file"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files_are_named_with_the_cause(tmp_path, monkeypatch, name):
    monkeypatch.setattr(array_files, "MOST_BYTES", 10_000)
    content, cause = BAD_FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        SMALL.read(tmp_path / name)
