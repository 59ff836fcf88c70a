import functools
import os
import threading
from pathlib import Path

import benchmark_servers
import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models are toys, and the tests run side by side

SHARED = Path(__file__).parents[2] / "shared"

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
