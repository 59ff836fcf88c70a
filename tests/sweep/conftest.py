import ctypes
import textwrap
from pathlib import Path

import pytest

from foveate import hardware
from foveate.models.checkpoint import loading

HEADER = """\
import sys
from dataclasses import dataclass
from pathlib import Path

import foveate
"""


@pytest.fixture
def loads(monkeypatch):
    """The models that have been loaded."""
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
