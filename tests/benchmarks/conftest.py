import pytest
from huggingface_hub import constants

from foveate import download
from foveate.benchmarks import aokvqa, chair
from foveate.benchmarks.scoring import english
from foveate.benchmarks.sources import folders, question_set


@pytest.fixture
def site(server, monkeypatch, tmp_path):
    """Every download goes to this loopback server, and into an empty cache."""
    import datasets

    monkeypatch.setenv("FOVEATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(folders, "COCO_SITE", server.url)
    monkeypatch.setattr(question_set, "GITHUB", server.url)
    monkeypatch.setattr(aokvqa, "SITE", server.url)
    monkeypatch.setattr(chair, "VOCABULARY_URL", f"{server.url}/synonyms.txt")
    monkeypatch.setattr(english, "NLTK_SITE", server.url)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", server.url)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    return server


@pytest.fixture(scope="session")
def nltk_data(shared):
    import nltk

    nltk.data.path.append(str(shared / "nltk_data"))


@pytest.fixture(scope="session")
def synonyms(shared, nltk_data):
    """CHAIR's vocabulary."""
    return shared / "oracles/chair/synonyms.txt"
