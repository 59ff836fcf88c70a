import csv
import json
import signal
import sys
from pathlib import Path

import pytest
import random_models
from harness import picture

from foveate.cli import main


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    for part in random_models.build("llava"):
        part.save_pretrained(folder)
    return folder


@pytest.fixture
def foveate(checkpoint, tmp_path, monkeypatch):
    """Runs a command on the toy model in a folder of its own. Returns the exit status, or the error's line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(command, *overrides):
        with pytest.raises(SystemExit) as ended:
            main([command, "model=llava-1.5-13b", f"model.path={checkpoint}", "device=cpu", "output=out", *overrides])
        return ended.value.code

    return call


@pytest.fixture
def dataset(tmp_path):
    """Writes rows whose `image` is a picture's seed, and returns the overrides that read them."""

    def write(rows, vocabulary=()):
        for row in rows:
            picture(row["image"]).save(tmp_path / f"{row['image']}.png")
        lines = (json.dumps(row | {"image": f"{row['image']}.png"}) + "\n" for row in rows)
        (tmp_path / "data.jsonl").write_text("".join(lines))
        (tmp_path / "objects.txt").write_text("\n".join(vocabulary))
        overrides = ["dataset=custom", "dataset.path=data.jsonl"]
        if vocabulary:
            overrides.append("dataset.vocabulary=objects.txt")
        return overrides

    return write


@pytest.fixture
def table():
    def read(name):
        with Path("out", name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file)) if name.endswith(".csv") else [json.loads(line) for line in file]

    return read


@pytest.fixture(scope="session")
def eager(checkpoint):
    """The oracle: transformers' text and attention [layer, head, key] at each step, and which keys are the image."""
    import torch
    import transformers as hf

    network = hf.AutoModelForImageTextToText.from_pretrained(checkpoint, attn_implementation="eager")
    processor = hf.AutoProcessor.from_pretrained(checkpoint)

    def generate(image, text, tokens):
        message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
        prompt = processor.apply_chat_template([message], add_generation_prompt=True)
        inputs = processor(image, prompt, return_tensors="pt")
        output = network.generate(
            **inputs, max_new_tokens=tokens, do_sample=False, output_attentions=True, return_dict_in_generate=True
        )
        rows = [torch.stack([layer[0, :, -1] for layer in step]).numpy() for step in output.attentions]
        ids = output.sequences[0, -len(rows) :]
        texts = [processor.decode(ids[: step + 1], skip_special_tokens=True) for step in range(len(ids))]
        return texts, rows, (inputs.input_ids[0] == processor.image_token_id).numpy()

    return generate
