import importlib.util
import os

import pytest
import stand_in_judge


@pytest.fixture
def judge(here, monkeypatch):
    """A stand-in judge, and an empty cache. Reports go without their plots, which take most of their time."""
    monkeypatch.setattr("foveate.report.write.make_plots", lambda findings: [])
    monkeypatch.setenv("FOVEATE_CACHE", str(here / "cache"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with stand_in_judge.serving() as server:
        yield server


@pytest.fixture(scope="session")
def spacy_model():
    if importlib.util.find_spec("en_core_web_sm") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `make spacy-model`")
