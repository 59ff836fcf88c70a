import csv
import json

import pytest
from benchmark_servers import json_lines
from cli_runs import foveate
from judged_runs import figures, write_lines

from foveate.benchmarks.scoring.bertscore import BertScore
from foveate.benchmarks.scoring.self_bleu import self_bleu

METHODS = ("greedy", "pai", "adaiat")


@pytest.fixture
def oracles(shared, here):
    import nltk

    nltk.data.path.append(str(shared / "nltk_data"))
    return shared / "oracles/judged/iiw400"


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_the_released_captions_give_the_published_self_bleu(oracles, method):
    file = oracles / f"captions/{method}.jsonl"
    captions = json_lines(file)
    write_lines("data.jsonl", [{"image/key": row["image_id"], "IIW": "Not read."} for row in captions])
    dataset = ["dataset=iiw400", "dataset.path=data.jsonl", "dataset.bert=null"]
    assert foveate("score", *dataset, f"predictions={file}", "protocol.scorer=official") == 0
    expected = json.loads((oracles / "expected/table.json").read_text())[method]
    assert round(figures()["self_bleu"], 3) == expected["published_self_bleu"]
    for name in ("self_bleu", "distinct_1", "distinct_2"):
        assert figures()[name] == pytest.approx(expected[name], abs=1e-4)
    with (oracles / f"expected/{method}.csv").open() as rows:
        for row, own in zip(csv.DictReader(rows), captions[:40], strict=False):
            assert self_bleu(own["caption"]) == pytest.approx(float(row["self_bleu"]), abs=1e-6)


def test_a_caption_of_one_sentence_has_no_self_bleu(oracles):
    write_lines("data.jsonl", [{"image/key": key, "IIW": "A dog."} for key in "ab"])
    captions = {"a": "A dog lies here. A dog lies here.", "b": "A dog."}
    write_lines("captions.jsonl", [{"image_id": key, "caption": text} for key, text in captions.items()])
    scoring = ["score", "dataset=iiw400", "dataset.path=.", "predictions=captions.jsonl"]
    assert foveate(*scoring, "dataset.bert=null") == 0
    assert (figures()["self_bleu"], figures()["under_two_sentences"]) == (1, 50)
    assert "dataset.bert_layer" in foveate(*scoring, "dataset.bert=my-encoder")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["distilbert/distilbert-base-uncased", "FacebookAI/roberta-base"])
def test_bertscore(shared, oracles, model):
    expected = json.loads((oracles / "expected/bertscore.json").read_text())[model]
    references = {row["image/key"]: row["IIW"] for row in json_lines(shared / "data/iiw400/data.jsonl")}
    cases = [(row["candidate"], row["reference"], row["prf"]) for row in expected["written"]]
    for method in METHODS:
        captions = json_lines(oracles / f"captions/{method}.jsonl")[:8]
        write_lines(f"{method}.jsonl", captions)
        scores = expected["captions"][method]
        cases += [(row["caption"], references[row["image_id"]], scores[row["image_id"]]) for row in captions]
    captions, references, scores = zip(*cases, strict=True)
    for match, right in zip(BertScore(model, None).of(captions, references), scores, strict=True):
        assert [*match, match.f1] == pytest.approx(right, abs=1e-4)

    dataset = [
        "dataset=iiw400",
        f"data={shared}/data",
        f"dataset.bert={model}",
        f"dataset.bert_layer={expected['layer']}",
    ]
    assert foveate("score", *dataset, "limit=8", "predictions=greedy.jsonl,pai.jsonl,adaiat.jsonl") == 0
    for method in METHODS:
        mean = sum(f1 for _, _, f1 in expected["captions"][method].values()) / 8
        assert figures(method=method)["bertscore"] == pytest.approx(100 * mean, abs=1e-2)


def test_a_deberta_is_read_after_the_chosen_block(here):
    import torch
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dog", "cat", "runs"]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 3}
    attention = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_biased_input": False}
    torch.manual_seed(0)
    config = transformers.DebertaConfig(vocab_size=len(words), initializer_range=0.5, **sizes, **attention)
    model = transformers.DebertaModel(config).eval()
    tokenizer.save_pretrained("encoder")
    model.save_pretrained("encoder")

    def states(text):
        hidden = model(tokenizer(text, return_tensors="pt").input_ids, output_hidden_states=True).hidden_states
        return torch.nn.functional.normalize(hidden[2][0], dim=-1)

    cosines = (states("a dog") @ states("a cat runs").T).detach()
    expected = [cosines.amax(1)[1:-1].mean().item(), cosines.amax(0)[1:-1].mean().item()]
    assert list(BertScore("encoder", 2).of(["a dog"], ["a cat runs"])[0]) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match="at most the 3 blocks"):
        BertScore("encoder", 4).check()
