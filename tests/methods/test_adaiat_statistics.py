import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from harness import write_statistics

from foveate.errors import InputError
from foveate.methods import adaiat_statistics
from foveate.methods.adaiat import AdaIat
from foveate.methods.adaiat_statistics import read_statistics
from foveate.models.checkpoint.description import Shape


@pytest.fixture
def published(server, shared, monkeypatch, tmp_path):
    monkeypatch.setenv("FOVEATE_CACHE", str(tmp_path))
    for name, entry in adaiat_statistics.PUBLISHED.items():
        file = entry.url.rpartition("/")[2]
        server.files[f"/{file}"] = (shared / "oracles/adaiat" / file).read_bytes()
        monkeypatch.setitem(adaiat_statistics.PUBLISHED, name, entry._replace(url=f"{server.url}/{file}"))
    return server


def test_the_authors_statistics_download_and_give_their_known_gains(published):
    for settings, shape, negative, largest in [
        (
            ((5, 17), 6, 0.5, "authors-llava-1.5-7b"),
            Shape("llava", 32, 32),
            [(6, 20), (8, 5), (8, 26), (12, 2), (16, 0)],
            23.64,
        ),
        (((5, 15), 9, 0.25, "authors-qwen2.5-vl-7b"), Shape("qwen2_5_vl", 28, 28), [(10, 19)], 34.27),
    ]:
        released = AdaIat(*settings, gain="released")
        assert released.missing()
        released.prepare()
        released.check(shape)
        gains = released.gains[5 : released.layers[1] + 1]
        assert [(layer + 5, head) for layer, head in np.argwhere(gains < 0)] == negative
        assert gains.max() == pytest.approx(largest, abs=0.01)
        assert AdaIat(*settings).gains.min() == 0
        with pytest.raises(InputError, match="another model"):
            released.check(Shape("janus", shape.layers, shape.heads))


def test_a_download_with_another_checksum_is_refused(published):
    published.files["/llava_direction_1w.pt"] += b"!"
    method = AdaIat((5, 17), 6, 0.5, "authors-llava-1.5-7b")
    with pytest.raises(InputError, match=r"(?i)checksum|sha"):
        method.prepare()
    assert method.missing()


def test_statistics_of_another_shape_or_checkpoint_are_refused(tmp_path):
    method = AdaIat((0, 1), 6, 0.5, write_statistics(tmp_path / "s.json", model="x", model_type="llava", weights="abc"))
    method.check(Shape("llava", 4, 4, "abc"))
    with pytest.raises(InputError, match="4 layers of 4 heads, but this model has 4 of 8"):
        method.check(Shape("llava", 4, 8, "abc"))
    with pytest.raises(InputError, match=r"another model \(x\)"):
        method.check(Shape("llava", 4, 4, "def"))


def test_a_pickle_runs_no_code(here):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("made",)

    with zipfile.ZipFile("s.pt", "w") as archive:
        archive.writestr("s/data.pkl", pickle.dumps({"AT_real": Payload()}))
    with pytest.raises(InputError, match="only arrays are read"):
        read_statistics("s.pt")
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("name", "text"), [("s.json", ""), ("s.json", "[1]"), ("s.json", '{"format": 2}'), ("s.pt", "x")]
)
def test_other_files_are_named(here, name, text):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=f"{name} holds no AdaIAT statistics"):
        read_statistics(name)


def test_format_1_opens(here):
    arrays = '"real": [[2]], "hallucinated": [[1]], "ratio": [[2]], "layer_real": [2], "layer_hallucinated": [1]'
    Path("s.json").write_text(f'{{"format": 1, "provenance": {{}}, {arrays}}}')
    method = AdaIat((0, 0), 6, 0.5, "s.json")
    assert (method.gains.tolist(), method.thresholds) == ([[7]], [1.5])
