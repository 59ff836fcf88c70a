import threading

import pytest
from benchmark_servers import Site
from huggingface_hub import constants

from foveate import download
from foveate.benchmarks import chair, chair_words, folders


@pytest.fixture
def site(monkeypatch, tmp_path):
    """Every download goes to this loopback server, and into an empty cache."""
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.005,), daemon=True).start()
        monkeypatch.setenv("FOVEATE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(download, "FIRST_PAUSE_SECONDS", 0)
        monkeypatch.setattr(folders, "COCO_SITE", site.url)
        monkeypatch.setattr(chair, "VOCABULARY_URL", f"{site.url}/synonyms.txt")
        monkeypatch.setattr(chair_words, "NLTK_SITE", site.url)
        monkeypatch.setattr(constants, "ENDPOINT", site.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        template = site.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        yield site
        site.shutdown()


@pytest.fixture(scope="session")
def synonyms(shared):
    """CHAIR's vocabulary, with NLTK pointed at its data."""
    import nltk

    nltk.data.path.append(str(shared / "nltk_data"))
    return shared / "oracles/chair/synonyms.txt"
