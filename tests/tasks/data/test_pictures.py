import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from knapper import KnapperError
from knapper.core.inputs import InputSpec
from knapper.tasks.data.dataset import open_dataset, sample_files
from knapper.tasks.data.images import PICTURE_SUFFIXES, check_picture, read_picture
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.data.picture_size import claimed_size

SPECS = [InputSpec("x", (1, 48, 64, 3), 3)]
PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
WRITABLE = sorted(s for s in PICTURE_SUFFIXES - {".pxm"} if cv2.haveImageWriter(s))
JPEGS = {
    "baseline": [],
    "progressive": [cv2.IMWRITE_JPEG_PROGRESSIVE, 1],
    "restarts": [cv2.IMWRITE_JPEG_RST_INTERVAL, 2],
}


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", PIXELS)[1])
    return path


@pytest.mark.parametrize("suffix", WRITABLE)
def test_each_format_is_found_measured_and_read_as_opencv_reads_it(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    assert cv2.imwrite(str(path), PIXELS[..., 0] if suffix in (".pgm", ".pbm") else PIXELS)
    ((array,),) = open_dataset(tmp_path, SPECS)
    assert np.array_equal(array[0], cv2.imread(str(path))[..., ::-1])
    data = path.read_bytes()
    assert claimed_size(data) == (64, 48)
    assert {claimed_size(data[:end]) for end in range(300)} <= {(0, 0), (64, 48)}


@pytest.mark.parametrize(
    ("form", "options"),
    [("TIFF", {"big_tiff": True}), ("WEBP", {}), ("WEBP", {"exif": b"Exif\0\0II*\0"})],
)
def test_other_writers_headers(form, options):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), form, **options)
    assert claimed_size(file.getvalue()) == (64, 48)


@pytest.mark.parametrize(
    "header",
    [
        b"P5\n# by hand\n20000 # wide\n20000\n255\n",
        b"P7\nHEIGHT 20000\nWIDTH 20000\nDEPTH 1\nMAXVAL 255\nENDHDR\n",
        b"#?RGBE\nFORMAT=32-bit_rle_rgbe\n\n-Y 20000 +X 20000\n",
        b"GIF89a" + struct.pack("<HH", 20000, 20000),
        b"BM" + bytes(12) + struct.pack("<IHH", 12, 20000, 20000),
        b"\xff\xd8\xff\xfe\0\2stray\xff\xc0\0\x0b\x08" + struct.pack(">HH", 20000, 20000),
    ],
)
def test_a_huge_picture_is_refused_from_its_header(tmp_path, header):
    (tmp_path / "a.png").write_bytes(header + bytes(99))
    with pytest.raises(KnapperError, match="is 20000x20000, and Knapper's limit"):
        read_picture(tmp_path / "a.png")


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_is_read_if_and_only_if_it_has_all_pixels(tmp_path, kind):
    data, path = cv2.imencode(".jpg", PIXELS, JPEGS[kind])[1].tobytes(), tmp_path / "a.jpg"
    whole = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    for intact in (data[:-1], data[:-2], data + b"a phone's trailer"):
        path.write_bytes(intact)
        check_picture(path)
        assert np.array_equal(read_picture(path), whole)
    at_markers = [n + d for n in range(700, len(data) - 9) if data[n] == 255 for d in (0, 2)]
    damaged = [data[:end] for end in (*at_markers, *range(700, len(data) - 9, 97))]
    damaged.append(data[:1500] + bytes(9999))
    if kind != "progressive":
        damaged.append(data[:1500] + data[-2:])
    for each in damaged:
        path.write_bytes(each)
        for read in (read_picture, check_picture):
            with pytest.raises(KnapperError, match="lost pixels"):
                read(path)


def test_a_grey_border_is_no_damage(tmp_path):
    cv2.imwrite(str(tmp_path / "a.jpg"), np.full((48, 64, 3), 128, np.uint8))
    assert (read_picture(tmp_path / "a.jpg") == 128).all()


def test_links_are_followed_once_and_the_rest_is_counted(tmp_path):
    root = tmp_path / "set"
    own = [put(root / name) for name in ("no_suffix", "real/1.png")]
    put(tmp_path / "far/deep/2.png"), put(tmp_path / "beside.png")
    links = {"a": "real", "far": "../far", "twice": "../far/deep", "up": "..", "real/loop": ".."}
    for link, target in (links | {"again.png": "real/1.png", "gone": "nowhere"}).items():
        (root / link).symlink_to(target)
    for name in ("a.HEIC", "b.heic", "clip.mp4", "a.wav", "labels.txt"):
        (root / name).write_text("x")
    omissions = Omissions()
    assert sample_files(root, SPECS, omissions) == [root / "far/deep/2.png", *own]
    assert omissions.counts == {"files": 10}
    assert [notice[0] for notice in omissions.notices] == list("21115")
    assert "'a.HEIC', 'b.heic'): OpenCV can't read" in omissions.notices[0]


def test_all_bad_lines_and_pictures_of_a_list_are_named(tmp_path):
    good = put(tmp_path / "good.png")
    (tmp_path / "half.png").write_bytes(good.read_bytes()[:99])
    (tmp_path / "l.txt").write_text("gone.png\nhalf.png\ngood.png\nlost.png")
    with pytest.raises(KnapperError, match=r"(?s)3 files.*gone.png.*lost.png.*half.png"):
        open_dataset(tmp_path / "l.txt", SPECS)
    assert open_dataset(tmp_path / "l.txt", SPECS, skip_bad=True).entries == [[good]]
    with pytest.raises(KnapperError, match=r"half\.png"):
        open_dataset(tmp_path / "half.png", SPECS, skip_bad=True)


@pytest.mark.parametrize(("length", "step"), [(7, 250), (300, 250), (300, 1)])
def test_a_video_gives_evenly_spaced_frames(tmp_path, monkeypatch, length, step):
    monkeypatch.setattr("knapper.tasks.data.frames._FARTHEST_STEP", step)
    path = str(tmp_path / "clip.mp4")
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), 25, (64, 48))
    for number in range(length):
        writer.write(np.roll(PIXELS, number, 1))
    writer.release()
    capture = cv2.VideoCapture(path)
    frames = [capture.read()[1][..., ::-1] for _ in range(length)]
    for source in (path, tmp_path, [path]):
        found = [array[0] for (array,) in open_dataset(source, SPECS)]
        assert np.array_equal(found, frames if length < 100 else frames[1::3])
