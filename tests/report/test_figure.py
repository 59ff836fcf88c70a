"""`foveate figure`, the qualitative figure."""

import json
import re
import subprocess
from pathlib import Path

import baselines
import numpy as np
import pytest
import random_models
import torch
from cli_runs import Output, foveate, write_questions
from PIL import Image
from report_sweeps import program
from transformers import AutoModelForImageTextToText, AutoProcessor

from foveate.cli import figure

CAPTIONS = {
    "greedy": ["A dog.", "A dog on a couch, by a cat. 50% & $x_1$ \\input{x}", "A cat."],
    "mine": ["A dog.", "A dog. " + "It sleeps. " * 900, "A dog."],
}


def text_of(pdf):
    return " ".join(subprocess.check_output([program("pdftotext"), "-raw", pdf, "-"], text=True).split())


@pytest.fixture
def drawn(monkeypatch):
    """The examples that were drawn."""
    examples, as_pdf = [], figure.as_pdf
    monkeypatch.setattr(figure, "as_pdf", lambda example: examples.append(example) or as_pdf(example))
    return examples


@pytest.fixture
def scored(here, without_plots):
    Path("objects.txt").write_text("dog\ncat\ncouch\n")
    with Path("photos.jsonl").open("w") as rows:
        for number in range(3):
            random_models.picture(number, (120, 90)).save(f"{number}.png")
            print(json.dumps({"id": f"n{number}", "image": f"{number}.png", "objects": ["dog"]}), file=rows)
    for name, captions in CAPTIONS.items():
        lines = [json.dumps({"id": f"n{number}", "prediction": text}) for number, text in enumerate(captions)]
        Path(f"{name}.jsonl").write_text("\n".join(lines))
    dataset = "dataset.path=photos.jsonl", "dataset.task=caption", "dataset.vocabulary=objects.txt"
    assert foveate("score", *dataset, "predictions=greedy.jsonl,mine.jsonl", "label=Ours") == 0


def test_the_figure_shows_the_references_worst_sample_and_marks_its_hallucinations(scored):
    assert foveate("figure", "outputs/score") == 0
    pdf = Path("outputs/score/figures/photos-n1.pdf")
    text = text_of(pdf)
    assert text.index("Greedy:") < text.index("50% & $x_1$ \\input{x}") < text.index("Ours:")
    assert text.endswith("more words]")
    page = subprocess.check_output([program("pdftohtml"), "-xml", "-i", "-stdout", pdf], text=True)
    assert all(f"<b>{word}</b>" in page for word in ("couch", "cat")) and "<b>dog" not in page
    assert "on which Greedy hallucinates most" in pdf.with_suffix(".tex").read_text()


@pytest.mark.slow
def test_the_user_chooses_the_sample_and_the_methods(scored, drawn):
    assert foveate("figure", "outputs/score", "sample=n2", "methods=[Ours,greedy]") == 0
    assert [(said.title, said.row.record.prediction) for said in drawn[0].answers] == [
        ("Ours", "A dog."),
        ("Greedy", "A cat."),
    ]
    for override, message in {
        "sample=7": "set sample= to one of n0, n1, n2",
        "methods=[pai]": "pai is not among the methods: greedy, mine",
        "word=cat": "scored another tool's files",
        "layers=[1,2]": "no effect without word=",
        "dataset=pope": "no cell with that dataset",
        "sample=n1,n2": "takes one sample",
    }.items():
        assert message in foveate("figure", "outputs/score", override)


def eager_map(folder, tokens, rule):
    """The mean attention of layers 1 and 2 on the image after these tokens, by transformers."""
    plain = baselines.Baseline(
        AutoModelForImageTextToText.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
    )
    inputs = plain.inputs([Image.open("0.png")], "Why?")
    image = plain.image_positions(inputs)
    plain.use(eager=True, steered=rule and baselines.Steered(rule, (1, 2), image, inputs["input_ids"].shape[1]))
    for token in tokens:
        baselines.extend(inputs, torch.tensor([[token]]))
    layers = plain.network(**inputs, output_attentions=True).attentions[1:3]
    return torch.stack([layer[0, :, -1, image] for layer in layers]).mean((0, 1)).detach().numpy()


@pytest.mark.slow
def test_a_map_is_the_steered_attention_at_the_step_that_begins_the_word(toy_run, checkpoints, drawn, without_plots):
    dataset = *write_questions(1, ["Why?"]), "dataset.task=open", "protocol.suffix.open=''"
    assert foveate("run", "-m", *toy_run, *dataset, "method=baseline,pai", "method.alpha=2", "max_new_tokens=16") == 0
    baseline, pai = Output().samples
    word = [
        word for word in re.findall(r"\w+", pai["prediction"]) if word.lower() not in baseline["prediction"].lower()
    ][-1]
    assert "no method says 'zebra'" in foveate("figure", "outputs/run", "sample=1", "word=zebra")
    assert foveate("figure", "outputs/run", "sample=1", f"word='{word}'", "layers=[1,2]", "device=cpu") == 0

    folder, tokens = checkpoints("llava", 4), pai["token_ids"]
    tokenizer = AutoProcessor.from_pretrained(folder).tokenizer
    begins = re.search(rf"\b{word}\b", pai["prediction"]).start()
    step = max(
        n for n in range(len(tokens)) if len(tokenizer.decode(tokens[:n], skip_special_tokens=True).strip()) <= begins
    )
    plain, steered = drawn[0].maps
    assert step > 0 and (plain.prompted_by, steered.prompted_by) == ("PAI (attn. only)", "")
    np.testing.assert_allclose(plain.focus.grid.ravel(), eager_map(folder, tokens[:step], None), atol=1e-5)
    np.testing.assert_allclose(
        steered.focus.grid.ravel(), eager_map(folder, tokens[:step], baselines.pai(2)), atol=1e-5
    )
    assert steered.focus.grid.sum() > 1.1 * plain.focus.grid.sum()


@pytest.mark.slow
def test_every_kind_of_method_gets_a_map(toy_run, drawn, without_plots):
    kinds = "method=baseline,carve,vcd,opera", "decoding=beam", "decoding.beams=2"
    assert foveate("run", "-m", *toy_run, *kinds, "max_new_tokens=8", "limit=1") == 0
    word = max(re.findall(r"\b[A-Za-z]+\b", Output().samples[0]["prediction"]), key=len)
    assert foveate("figure", "outputs/run", "sample=1", f"word='{word}'", "device=cpu") == 0
    assert [each.title for each in drawn[0].maps] == ["Baseline", "CARVE", "VCD", "OPERA"]
    assert all(0 < each.focus.grid.sum() < 1 for each in drawn[0].maps)
