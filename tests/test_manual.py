"""The manual's worked examples, run as they stand, with toy checkpoints in place of the hub's."""

import copy
import re
import sys
from pathlib import Path

import pytest
import random_models
import torch
from cli_runs import Output, stored, write_pope
from cli_runs import foveate as run_command
from harness import counting
from manual_pages import DOCS, ROOT, blocks, commands, write_files

import foveate
from foveate.methods.pai import Pai


@pytest.fixture
def project(here, checkpoints, monkeypatch):
    def in_the_hubs_cache(hub_id, name):
        return str(checkpoints("llava" if "llava" in hub_id else "smolvlm") / name)

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", in_the_hubs_cache)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for page in ("extending.md", "tutorial.md", "../README.md"):
        write_files(page)
    torch.save(torch.arange(64.0).cos(), "direction.pt")
    Path("photos").mkdir()
    for seed, name in enumerate(("photo.jpg", "other.jpg", "photos/one.jpg")):
        random_models.picture(seed).save(name)


@pytest.mark.slow
def test_the_commands_of_the_extending_page(project):
    shown = set()
    for arguments in commands("extending.md"):
        assert run_command(*arguments, "max_new_tokens=4") == 0, arguments
        methods = {row["method"] for row in Output().table}
        shown |= methods
        if "peek" in methods:
            assert "peek" in Path("outputs/run/report.html").read_text()
        if methods & {"contrast", "vector"}:
            assert not any(sample.get("inactive") for sample in Output().samples)
    assert shown >= {file.stem for file in Path("mine/method").iterdir()}


@pytest.mark.slow
def test_the_tutorial(project):
    write_pope(Path("data"))
    trial, comparison, ablation, report, full_size = commands("tutorial.md")
    small = ["data=data", "max_new_tokens=3"]

    assert run_command(*trial, "max_new_tokens=8") == 0
    captions = {(sample["method"], sample["id"]): sample["token_ids"] for sample in Output().samples}
    assert any(tokens != captions["baseline", image] for (_, image), tokens in captions.items())

    assert run_command(*comparison, *small) == 0
    assert {row["method"] for row in Output("outputs/compare").table} == {"baseline", "pai", "vcd", "jigsaw"}
    assert run_command(*ablation, *small) == 0
    answers = stored()
    assert run_command(*report) == 0
    assert run_command(*full_size, *small) == 0
    assert stored() == answers

    table = Path("outputs/paper/table.tex").read_text()
    assert all(part in table for part in ("PAI", "VCD", "pieces=4", "pieces=8", "POPE", "\\toprule"))
    assert "Differences from VCD" in Path("outputs/paper/table.md").read_text()

    source = Path("idea/jigsaw.py")
    source.write_text(source.read_text().replace("Random(0)", "Random(1)"))
    assert run_command(*comparison, *small) == 0
    assert len(stored()) == len(answers) + 6  # only the edited method answers the six questions again


def test_the_readmes_method_runs_and_its_table_is_the_one_in_results(project):
    (command,) = [arguments for arguments in commands("../README.md") if "--config-dir" in arguments]
    write_pope(Path("data"))
    assert run_command(*command, "data=data", "dataset=pope", "max_new_tokens=3") == 0
    assert not any(sample.get("inactive") for sample in Output().samples if sample["method"] == "blur")

    paragraphs = (ROOT / "README.md").read_text().split("\n\n")
    table = next(paragraph for paragraph in paragraphs if paragraph.startswith("|"))
    results = (ROOT / "results/rivals/table.md").read_text()
    assert set(table.splitlines()) <= set(results.splitlines())
    assert "| blur |" in table


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    dead = []
    for page in [*ROOT.glob("*.md"), *DOCS.glob("*.md"), *ROOT.glob("results/**/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append(f"{page.relative_to(ROOT)}: {link}")
    assert dead == []


@pytest.mark.slow
def test_the_python_page(project):
    (example,) = blocks("python.md", "python")
    names = {}
    exec(example, names)
    reply = names["reply"]
    assert reply.attention.shape == reply.mask.shape == (90, 120)
    assert reply._repr_png_().startswith(b"\x89PNG")
    assert [caption.attention.shape for caption in names["captions"]] == [(90, 120)] * 2
    assert set(names["frame"].method) == {"baseline", "carve"}
    assert not Path("store").exists()


@pytest.mark.slow
def test_ask_takes_any_question(project, capsys):
    for question in ("What does the sign say?", "a=b, [c] ${x} 'd' <image> $x_1$ [/b]", "- why?"):
        assert run_command("ask", "photo.jpg", question, "method=carve", "max_new_tokens=3") == 0
        assert re.search(r"baseline +carve", capsys.readouterr().out)
    assert len(list(Path("outputs/ask").glob("*.png"))) == 3
    assert "absent.jpg" in run_command("ask", "absent.jpg", "Why?")


@pytest.mark.slow
def test_a_wrapped_model_is_left_as_it_was_found(project):
    network, processor = random_models.build("llava", layers=32)
    network.train().model.vision_tower.eval()
    network.model.get_image_features(torch.zeros(1, 3, 336, 336))  # transformers adds hooks on any first use

    def state():
        modules = [(module.training, sorted(vars(module))) for module in network.modules()]
        return modules, network.config.to_dict(), network.config.text_config._attn_implementation

    before, weights = state(), copy.deepcopy(network.state_dict())
    vlm = foveate.wrap(network, processor, "max_new_tokens=3")
    with counting(vlm.model) as counts:
        replies = vlm.ask(["photo.jpg", "photo.jpg"], ["Why?", "Why?"], Pai([2, 31], 0.5))
    assert replies[0].token_ids == vlm.ask("photo.jpg", "Why?", "pai").token_ids
    with counting(vlm.model) as alone:
        vlm.ask("photo.jpg", "Why?", Pai([2, 31], 0.5))
    assert counts == alone  # the repeated question cost nothing
    assert vlm.ask("photo.jpg", "Why?", "vicrop_grad_att", base=32).refined.size != (120, 90)
    assert set(vlm.evaluate("demo", [Pai([2, 31], 0.5), Pai([2, 31], 1)], "limit=1").variant) == {
        "alpha=0.5",
        "alpha=1",
    }
    for arguments, settings, message in [
        (("absent.jpg", "Why?"), {}, "absent.jpg"),
        (("photo.jpg", "Why?", "pai"), {"p": 1}, "no setting p"),
    ]:
        with pytest.raises(foveate.InputError, match=message):
            vlm.ask(*arguments, **settings)
    assert state() == before
    assert all(weight.grad is None for weight in network.parameters())
    assert all(torch.equal(weights[name], weight) for name, weight in network.state_dict().items())
