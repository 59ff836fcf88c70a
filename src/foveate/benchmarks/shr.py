"""SHR, or HalluBench (Zhao et al. 2023): a judge labels each sentence of a caption of a Visual Genome image."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from foveate.benchmarks.base import Judgement, Mention, Sample, Scorer, ratio
from foveate.benchmarks.formats.entries import Entry, read_entries
from foveate.benchmarks.judging.interface import JudgedBenchmark, Slots
from foveate.benchmarks.judging.prompts import PinnedPrompt
from foveate.benchmarks.scoring.captions import distinct
from foveate.benchmarks.scoring.shr_labels import HALLUCINATION, official_labels, sentences, standard_labels
from foveate.benchmarks.sources.fetched_images import SetWithFetchedImages
from foveate.benchmarks.sources.folders import ImageFolder
from foveate.benchmarks.sources.question_set import GITHUB, Download, Layout
from foveate.images import ImageFile

DATA = f"{GITHUB}/huofushuo/SID/127dd412fa6b61ab1c9babf6979ec4da98002438/eval_utils/shr"
RECORDS = "val_images_final.json"
FACTS = ("shr_factual_part1.jsonl", "shr_factual_part2.jsonl")
CHECKSUMS = {
    RECORDS: "556b5bc08cc7d28f7888c8a6b2ee6e883cd0f0143455191b16e8fb7cd76ff73f",
    FACTS[0]: "88aec933fa435bfbcff06aa113263d60ece70509c6e9fa640714b82058567ef7",
    FACTS[1]: "fab2c49a9a79562287cfaa6d72b3cd809f6ca49f7da78851aa0a42685244c3cf",
}
DOWNLOADS = tuple(Download(f"{DATA}/{name}", name, sha256) for name, sha256 in CHECKSUMS.items())
QUESTION = "Describe this image in detail."
GRAM_SIZES = (1, 2, 3, 4)


class Shr(JudgedBenchmark, SetWithFetchedImages):
    name = "shr"
    layout = Layout("shr", 200, RECORDS, downloads=DOWNLOADS, image_folder="images")
    image_source = "Visual Genome's site"
    prompt = PinnedPrompt(
        f"{GITHUB}/opendatalab/HA-DPO/42f72c536984c6ded016e89b70266f29f2428f33/ha_dpo/shr_eval/gpt_utils.py",
        "0843c2e3d26a69bb03f78c91a4c0155f8dd0fbaf4c6e4077ccf193069343c16b",
        variable="GPT_JUDGE_PROMPT",
        slots=3,
    )

    def image_path(self, entry: Entry) -> str:
        """Visual Genome comes in two folders. A copy may also hold all its images in one."""
        folder, name = _part(entry, "image").text("url").split("/")[-2:]
        return f"{folder}/{name}" if (self.image_folder.path / folder).is_dir() else name

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        return Sample(entry.text("image_id"), image, QUESTION, "caption")

    def download_images(self, samples: Sequence[Sample]) -> None:
        sites = {key: _part(entry, "image").text("url").rpartition("/")[0] for key, entry in self._records.items()}
        for site in dict.fromkeys(sites.values()):
            own = [sample for sample in samples if sites[sample.id] == site]
            ImageFolder(self.image_folder.path, site).fetch(own, self.name)

    def prepare_judging(self) -> None:
        for sample in self.samples():
            self.requests(sample, "A caption.")

    def requests(self, sample: Sample, reply: str) -> list[Slots]:
        numbered = [f"{number}. {sentence}" for number, sentence in enumerate(sentences(reply), 1)]
        if not numbered:
            return []
        slots = (_regions(self._records[sample.id]), self._facts.get(sample.id, ()), numbered)
        return [tuple("".join(f"{line}\n" for line in lines) for lines in slots)]

    def asks_again(self, verdict: str, scorer: Scorer) -> bool:
        return scorer != "standard" and "Judgement" not in verdict

    def read_verdicts(self, sample: Sample, reply: str, verdicts: Sequence[str], scorer: Scorer) -> Judgement:
        kept = sentences(reply)
        verdict = verdicts[0] if verdicts else ""
        meant = standard_labels(verdict, len(kept))
        labels = meant if scorer == "standard" else official_labels(verdict, len(kept))
        labelled = [sentence for sentence, label in zip(kept, labels, strict=True) if label]
        hallucinated = [sentence for sentence, label in zip(kept, labels, strict=True) if label == HALLUCINATION]
        is_unreadable = bool(kept) and not labelled
        counts: dict[str, float] = {
            "images": 1,
            "judged_images": int(scorer != "standard" or not is_unreadable),  # the script counts such an image as clean
            "sentences": len(kept),
            "words": _count_words(kept),
            "labelled_sentences": len(labelled),
            "labelled_words": _count_words(labelled),
            "hallucinated_sentences": len(hallucinated),
            "hallucinated_words": _count_words(hallucinated),
        }
        words = re.sub(r"[.:?,\n]", "", reply).split()
        counts |= {f"distinct_{n}_grams": distinct(words, n) for n in GRAM_SIZES}
        return Judgement(
            counts,
            score=float(not hallucinated) if labelled else None,
            reading=f"{len(hallucinated)} of {len(labelled)} sentences hallucinated" if labelled else None,
            unparsed=len(labelled) < len(kept),
            mentions=tuple(_mention(sentence, reply) for sentence in hallucinated),
            misread=any(right not in (None, label) for right, label in zip(meant, labels, strict=True)),
        )

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        images, judged_images = totals["images"], totals["judged_images"]
        return {
            "shr": 100 * ratio(totals["hallucinated_sentences"], totals["labelled_sentences"]),
            "hwr": 100 * ratio(totals["hallucinated_words"], totals["labelled_words"]),
            "unlabelled": 100 * ratio(totals["sentences"] - totals["labelled_sentences"], totals["sentences"]),
            "sents_per_image": ratio(totals["sentences"], images),
            "words_per_image": ratio(totals["words"], images),
            "hal_sents_per_image": ratio(totals["hallucinated_sentences"], judged_images),
            "hal_words_per_image": ratio(totals["hallucinated_words"], judged_images),
            **{f"gram_{n}_repetition": ratio(totals[f"distinct_{n}_grams"], images) for n in GRAM_SIZES},
        }

    @cached_property
    def _records(self) -> dict[str, Entry]:
        return {entry.text("image_id"): entry for entry in self.entries}

    @cached_property
    def _facts(self) -> dict[str, tuple[str, ...]]:
        entries = [entry for name in FACTS for entry in read_entries(self.home / name)]
        return {image: entry.texts(image) for entry in entries for image in entry}


def _part(entry: Entry, key: str) -> Entry:
    return Entry(entry[key], f"{entry.where}, `{key}`")


def _regions(record: Entry) -> list[str]:
    """Each phrase after its box, in fractions of the image."""
    image = _part(record, "image")
    width, height = _number(image, "width"), _number(image, "height")
    lines = []
    regions: Any = _part(record, "regions")["regions"]
    for region in (Entry(fields, record.where) for fields in regions):
        if region.get("phrase"):
            left, top = _number(region, "x"), _number(region, "y")
            right, bottom = left + _number(region, "width"), top + _number(region, "height")
            box = [round(edge, 2) for edge in (left / width, top / height, right / width, bottom / height)]
            lines.append(f"{box}: {region.text('phrase')}")
    return lines


def _number(entry: Entry, key: str) -> float:
    try:
        return float(entry.text(key))
    except ValueError as error:
        raise entry.error(f"`{key}` must be a number") from error


def _count_words(some_sentences: Sequence[str]) -> int:
    return sum(len(sentence.split(" ")) for sentence in some_sentences)


def _mention(sentence: str, reply: str) -> Mention:
    start = reply.index(sentence)
    return Mention(sentence, "sentence", start, start + len(sentence), hallucinated=True)
