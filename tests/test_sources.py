import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
from PIL import Image
from projects import settings

from aurora.base.errors import AuroraError
from aurora.base.files import seed_from
from aurora.data.mix import Ingredient
from aurora.noise import Gaussian
from aurora.sources.downloading import MIRROR_VARIABLE
from aurora.sources.gather import check_mix, gather


@pytest.fixture
def draw(tmp_path):
    def draw(*names, size=(48, 48)):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            pixels = np.random.default_rng(seed_from(name)).integers(0, 255, (*size, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / name)

    return draw


@pytest.fixture
def fetch(tmp_path):
    def fetch(own=None, datasets=(), **shares):
        folders = {"own": own} if own else {}
        overlay = {"datasets": ["sample"], "folders": folders, **shares}
        chosen = settings({"fetch": overlay}).fetch
        chosen.datasets[:] = datasets
        places = {"downloads": tmp_path / "downloads", "cache": tmp_path / "cache"}
        return gather(
            chosen,
            patch=48,
            locate=tmp_path.joinpath,
            record_path=tmp_path / "splits.json",
            **places,
        )

    return fetch


def splits(catalogue):
    return {entry.name: entry.split for entry in catalogue}


def test_adding_images_moves_no_old_ones(draw, fetch):
    draw(*(f"own/{number}.png" for number in range(30)))
    before = splits(fetch({"clean": "own"}))
    draw(*(f"own/new {number}.png" for number in range(30)))
    assert before.items() < splits(fetch({"clean": "own"})).items()
    assert set(before.values()) == {"train", "validation", "test"}


@pytest.mark.parametrize(
    ("layout", "pattern"), [("own/s{}/{}.png", None), ("own/iso{1}_s{0}.png", r"_(s\d+)")]
)
def test_a_scene_stays_on_one_side(draw, fetch, layout, pattern):
    draw(*(layout.format(scene, shot) for scene in range(20) for shot in range(3)))
    catalogue = fetch({"clean": "own", "scene": pattern})
    assert len({(entry.scene, entry.split) for entry in catalogue}) == 20
    assert len({entry.split for entry in catalogue}) > 1


def test_named_folders_replace_the_hash(draw, fetch):
    draw(*(f"own/{number}.png" for number in range(20)), "v/a.png", "t/b.png")
    found = splits(fetch({"clean": "own", "validation": {"clean": "v"}, "test": {"clean": "t"}}))
    assert (found.pop("a"), found.pop("b"), set(found.values())) == (
        "validation",
        "test",
        {"train"},
    )


def test_all_bad_files_are_named_at_once_and_strays_passed_over(draw, fetch, tmp_path):
    draw("n/good.png", "c/good.png", "n/alone.png", "n/uneven.png", "n/cut.jpg", "c/cut.jpg")
    draw("c/uneven.png", size=(50, 60))
    draw("n/small.png", "c/small.png", size=(8, 60))
    (tmp_path / "n/cut.jpg").write_bytes((tmp_path / "n/cut.jpg").read_bytes()[:-300])
    (tmp_path / "n/.DS_Store").write_bytes(b"\0")
    with pytest.raises(AuroraError) as refusal:
        fetch({"noisy": "n", "clean": "c"})
    message = str(refusal.value)
    assert all(name in message for name in ["alone.png", "uneven.png", "small.png", "cut.jpg"])
    assert not any(name in message for name in ["good.png", "DS_Store"])


def test_an_image_on_both_sides_is_refused_whatever_its_format(draw, fetch, tmp_path):
    draw("own/a.png", "v/b.png")
    Image.open(tmp_path / "own/a.png").save(tmp_path / "v/copy.tif")
    with pytest.raises(AuroraError, match=r"copy.tif \(validation\) is the same image as .*a.png"):
        fetch({"clean": "own", "validation": {"clean": "v"}}, test_share=0)


def test_missing_folders_and_pairs_given_as_clean_are_refused(draw, fetch):
    with pytest.raises(AuroraError, match="absent: no such folder"):
        fetch({"clean": "absent"})
    draw("own/a_Real.PNG", "own/a_mean.png")
    with pytest.raises(AuroraError, match="name it as `noisy` too"):
        fetch({"clean": "own"})
    assert list(fetch({"clean": "own", "noisy": "own"})[0].files) == ["clean", "noisy"]


def test_an_empty_validation_set_is_refused_until_the_fraction_is_raised(draw, fetch):
    draw("own/a.png", "own/b.png", "own/c.png")
    mix = {"own": Ingredient(source="own", noise=Gaussian())}
    with pytest.raises(AuroraError, match=r"validation set of own is empty.*raise fetch.valid"):
        check_mix(mix, fetch({"clean": "own"}, validation_share=0, test_share=0))
    catalogue = fetch({"clean": "own"}, validation_share=0.2, test_share=0)
    check_mix(mix, catalogue)
    with pytest.raises(AuroraError, match="own has no noisy images"):
        check_mix({"own": Ingredient(source="own")}, catalogue)


def test_the_catalogue_follows_content_and_not_place(draw, fetch, tmp_path):
    draw("own/a.png", "other.png")
    before = fetch({"clean": "own"})
    (tmp_path / "own").rename(tmp_path / "moved")
    assert fetch({"clean": "moved"}) == before
    assert (tmp_path / "cache" / before[0].files["clean"]).exists()
    shutil.copy(tmp_path / "other.png", tmp_path / "moved/a.png")
    assert fetch({"clean": "moved"}) != before


@pytest.fixture
def mirror(monkeypatch):
    """Serves a folder on loopback, failing each file's first request."""
    servers, asked = [], []

    class Flaky(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            return self.send_error(503) if asked.count(self.path) == 1 else super().do_GET()

    def serve(folder):
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), partial(Flaky, directory=folder)))
        Thread(target=servers[0].serve_forever, daemon=True).start()
        monkeypatch.setenv(MIRROR_VARIABLE, f"http://127.0.0.1:{servers[0].server_port}/")
        return asked

    yield serve
    for server in servers:
        server.shutdown()


def test_downloads_are_retried_kept_and_repaired(mirror, fetch, datasets, tmp_path):
    asked = mirror(datasets)
    assert len(fetch(datasets=["set12"])) == 12
    (tmp_path / "downloads/set12/03.png").write_bytes(b"spoilt")
    asked_before = len(asked)
    assert len(fetch(datasets=["set12"])) == 12
    assert asked[asked_before:] == ["/set12/03.png"]


@pytest.mark.parametrize(
    ("served", "cause"), [([], "404"), (["set12/01.png"], "checksum is wrong")]
)
def test_a_missing_or_wrong_download_is_an_error(mirror, fetch, draw, tmp_path, served, cause):
    draw(*served)
    mirror(tmp_path)
    with pytest.raises(AuroraError, match=f"set12/01.png .*{cause}"):
        fetch(datasets=["set12"])
    assert not list(tmp_path.glob("downloads/**/*.png"))


def test_polyu_keeps_its_split_by_scene(fetch, datasets, monkeypatch):
    monkeypatch.setenv(MIRROR_VARIABLE, str(datasets))
    catalogue = fetch(datasets=["polyu"])
    sides = list(splits(catalogue).values())
    assert [sides.count(side) for side in ("train", "validation", "test")] == [64, 12, 24]
    assert len({(e.scene, e.split) for e in catalogue}) == len({e.scene for e in catalogue})
