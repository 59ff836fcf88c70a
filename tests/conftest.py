import ctypes
import functools
import os
import textwrap
import threading
from pathlib import Path

import benchmark_servers
import pytest
from hypothesis import settings

from foveate import hardware

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models are toys, and the tests run side by side

SHARED = Path(__file__).parents[2] / "shared"
HEADER = """\
import sys
from dataclasses import dataclass
from pathlib import Path

import foveate
"""

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of oracles and real samples beside the checkout."""
    if not (SHARED / "oracles").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOVEATE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def server():
    with benchmark_servers.Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.005,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """The folder of a family's toy checkpoint, by default deep enough for every preset."""

    @functools.cache
    def save(family, layers=32):
        import random_models

        folder = tmp_path_factory.mktemp(family)
        for part in random_models.build(family, layers=layers):
            part.save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def toy_run(here, checkpoints):
    """The overrides of a small run on a four-layer LLaVA."""
    from cli_runs import write_questions

    windows = [f"model.{method}.layers=[1,2]" for method in ("carve", "pai", "hgai", "iat", "adaiat")]
    windows += ["model.zoom.layers=[2,3]", "model.zoom.word_layers=[0,1]"]
    model = ["model=llava-1.5-7b", f"model.path={checkpoints('llava', 4)}", *windows]
    return [*model, *write_questions(), "max_new_tokens=4", "device=cpu"]


@pytest.fixture
def loads(monkeypatch):
    """The models that have been loaded."""
    from foveate.models.checkpoint import loading

    calls, adapt = [], loading.adapt
    monkeypatch.setattr(loading, "adapt", lambda *arguments: calls.append(arguments) or adapt(*arguments))
    return calls


@pytest.fixture
def user_method(here):
    """Writes `mine/NAME.py` with its config, and returns the overrides that find it."""

    def write(name, source, target="Mine", settings=""):
        Path("mine/method").mkdir(parents=True, exist_ok=True)
        Path(f"mine/{name}.py").write_text(HEADER + textwrap.dedent(source))
        Path(f"mine/method/{name}.yaml").write_text(f"_target_: {name}.{target}\n{settings}")
        return ["--config-dir", "mine", f"method={name}"]

    return write


class FakeDriver:
    """The calls of libcuda that foveate makes, for a machine with one GPU."""

    def __init__(self, cuda=13000, status=0, gigabytes=24, capability=(8, 6)):
        self.cuInit = lambda flags: status
        self.cuDeviceGetCount = lambda out: self.put(out, 1)
        self.cuDriverGetVersion = lambda out: self.put(out, cuda)
        self.cuDeviceGet = self.put
        self.cuDeviceGetName = lambda name, length, device: setattr(name, "value", b"Fake GPU")
        self.cuDeviceTotalMem_v2 = lambda out, device: self.put(out, gigabytes * 10**9)
        self.cuDeviceGetAttribute = lambda out, which, device: self.put(out, capability[which - 75])

    @staticmethod
    def put(reference, value):
        reference._obj.value = value
        return 0


@pytest.fixture
def gpu(monkeypatch):
    """Call it to give this machine a GPU, and a torch that is built for CUDA 13."""
    real = ctypes.CDLL

    def forget():
        for function in vars(hardware).values():
            getattr(function, "cache_clear", lambda: None)()

    def install(**facts):
        driver = FakeDriver(**facts)
        monkeypatch.setattr(
            ctypes, "CDLL", lambda name, *rest, **more: driver if "libcuda." in str(name) else real(name, *rest, **more)
        )
        monkeypatch.setattr(hardware, "torch_cuda", lambda: (13, 0), raising=False)
        forget()

    yield install
    forget()
