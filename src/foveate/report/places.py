"""Where each cell stands in the main table, and what it is compared with. Both follow from the configs alone.

The table has a group of columns for each benchmark, a block of rows for each model, and a row for each method. Cells in
the same block and benchmark differ only in their method and seed, so they can be compared.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from pathlib import PurePath
from typing import Any, NamedTuple, Protocol

from foveate.cells import Config, Label, Variant, as_override, flatten, telling_keys
from foveate.errors import InputError

BENCHMARK_SETTINGS = ("dataset", "limit", "subset")
BLOCK_SETTINGS = ("model", "protocol", "decoding", "max_new_tokens", "dtype", "judge")
NOT_CONDITIONS = r"model\.(\w+\..+|parameters_billions)|judge\.(max_tokens|concurrency|retries|timeout|folder)"
DEFAULT_REFERENCES = ("baseline", "greedy")

BENCHMARK_TITLES = {
    "amber": "AMBER",
    "aokvqa": "A-OKVQA",
    "chair": "CHAIR",
    "hrbench": "HR-Bench",
    "iiw400": "IIW-400",
    "mme": "MME",
    "mmhal": "MMHal-Bench",
    "openchair": "OpenCHAIR",
    "pope": "POPE",
    "shr": "SHR",
    "textvqa": "TextVQA",
    "vstar": "V*",
}
EDITIONS = ("source", "part", "size")  # the settings of a dataset that make it another benchmark
EDITION_TITLES = {"coco": "", "both": "", "aokvqa": "A-OKVQA", "gqa": "GQA", "repope": "RePOPE", "4k": "4K", "8k": "8K"}
METHOD_TITLES = {
    "adaiat": "AdaIAT",
    "agla": "AGLA",
    "baseline": "Baseline",
    "carve": "CARVE",
    "clip_crop": "CLIP crop",
    "deco": "DeCo",
    "dola": "DoLa",
    "fastv": "FastV",
    "greedy": "Greedy",
    "hgai": "HGAI",
    "iat": "IAT",
    "icd": "ICD",
    "m3id": "M3ID",
    "memvr": "MemVR",
    "only": "ONLY",
    "opera": "OPERA",
    "pai": "PAI",
    "random_crop": "Random crop",
    "sam_crop": "SAM crop",
    "second_look": "Second look",
    "sid": "SID",
    "spin": "SPIN",
    "vaf": "VAF",
    "var": "VAR",
    "vcd": "VCD",
    "vicrop_grad_att": "ViCrop grad-att",
    "vicrop_pure_grad": "ViCrop pure-grad",
    "vicrop_rel_att": "ViCrop rel-att",
    "vista": "VISTA",
    "vti": "VTI",
    "yolo_crop": "YOLO crop",
    "zoom": "Zoom",
    "zoomeye": "ZoomEye",
}
HALF_METHODS = {"pai": "PAI (attn. only)"}  # AdaIAT's own table calls it PAI


class Described(Protocol):
    """A cell before or after it has run."""

    @property
    def label(self) -> Label: ...

    @property
    def config(self) -> Config: ...


class Contender(NamedTuple):
    """A row of the main table: a method, with the settings that tell it from other rows of that method."""

    method: str
    variant: Variant = Variant()
    label: str = ""  # the user's name for it
    labelled_alone: bool = False  # no other row has that name, so its settings need not be shown
    was_run: bool = False  # by foveate, as opposed to another tool's file of that name

    def __str__(self) -> str:
        return f"{self.method} {self.variant}".rstrip()

    @property
    def title(self) -> str:
        halves = HALF_METHODS if self.was_run else {}
        name = self.label or "+".join(halves.get(part) or _method_title(part) for part in self.method.split("+"))
        return f"{name}, {self.variant}" if self.variant.settings and not self.labelled_alone else name


class Place(NamedTuple):
    """Shared by the cells that differ only in their seed."""

    benchmark: str
    block: str
    contender: Contender


def find_places(cells: Sequence[Described]) -> list[Place]:
    benchmarks = _told_apart(cells, [_benchmark_title(cell) for cell in cells], BENCHMARK_SETTINGS, lambda _: "")
    blocks = _told_apart(cells, [checkpoint_name(cell) for cell in cells], BLOCK_SETTINGS, benchmarks.__getitem__)
    contenders = _with_distinct_titles([_contender(cell) for cell in cells])
    return list(map(Place, benchmarks, blocks, _with_labels(cells, contenders)))


def find_references(cells: Sequence[Described], places: Sequence[Place], reference: str | None) -> list[list[int]]:
    """For each cell, the numbers of those that it is compared with, its reference first."""
    groups: dict[tuple[str, str], dict[Contender, list[int]]] = defaultdict(dict)
    for number, place in enumerate(places):
        groups[place.benchmark, place.block].setdefault(place.contender, []).append(number)
    if reference is not None and not any(_is_named(place.contender, reference) for place in places):
        methods = ", ".join(dict.fromkeys(str(place.contender) for place in places))
        raise InputError(f"reference={reference} is not among the methods: {methods}")

    references: list[list[int]] = [[] for _ in cells]
    for group in groups.values():
        scored_files = all(is_scored_file(cells[numbers[0]]) for numbers in group.values())
        for contender, other in _pairs(list(group), reference, scored_files):
            for number in group[contender]:
                references[number] += _of_same_seed(cells, number, group[other])
    return references


def check_reference(cells: Sequence[Described], reference: str | None) -> None:
    """Raise InputError now, rather than after the run, unless `reference` names one method."""
    if reference is not None:
        find_references(cells, find_places(cells), reference)


def rows_named(contenders: Sequence[Contender], names: Iterable[str], key: str) -> list[Contender]:
    """The rows that the setting `key` names, in its order. Raises InputError for a name that no row has."""
    distinct = list(dict.fromkeys(contenders))
    rows = []
    for name in names:
        named = [each for each in distinct if _is_named(each, name)]
        if not named:
            raise InputError(f"{key}: {name} is not among the methods: {', '.join(map(str, distinct))}")
        rows += named
    return list(dict.fromkeys(rows))


def is_scored_file(cell: Described) -> bool:
    """Another tool's predictions have no method of ours."""
    return "method" not in cell.config


def checkpoint(cell: Described) -> str:
    """What was run: a preset's hub id in full, and any other checkpoint without its owner or folders."""
    model = cell.config.get("model") or {}
    is_the_presets = not is_scored_file(cell) and model["path"] == model.get("hub_id")
    return str(model["path"]) if is_the_presets else checkpoint_name(cell)


def checkpoint_name(cell: Described) -> str:
    """For another tool's predictions, only the name that the user gave."""
    path = cell.label.model if is_scored_file(cell) else str(cell.config["model"]["path"])
    if is_scored_file(cell) or path == cell.config["model"].get("hub_id"):
        return path.rpartition("/")[2]
    return f"{PurePath(path).name or path} (as {cell.label.model})"


def _contender(cell: Described) -> Contender:
    """The settings of a label's variant, but for the seed and those that choose its block or benchmark."""
    own = []
    for setting in cell.label.variant.without("seed").settings:
        is_condition = setting.key.partition(".")[0] in BENCHMARK_SETTINGS + BLOCK_SETTINGS
        if not is_condition or re.fullmatch(NOT_CONDITIONS, setting.key):
            own.append(setting)
    return Contender(cell.label.method, Variant(tuple(own)), was_run=not is_scored_file(cell))


def _with_distinct_titles(contenders: list[Contender]) -> list[Contender]:
    """Files called pai and PAI are two rows."""
    titles = Counter(contender.title for contender in set(contenders))
    return [
        each if titles[each.title] == 1 else each._replace(variant=each.variant.plus("name", each.method))
        for each in contenders
    ]


def _with_labels(cells: Sequence[Described], contenders: list[Contender]) -> list[Contender]:
    labels = _labels(cells, contenders)
    rows = Counter(labels.values())
    named = {each: each._replace(label=text, labelled_alone=rows[text] == 1) for each, text in labels.items()}
    labelled = [named.get(contender, contender) for contender in contenders]
    for title, times in Counter(contender.title for contender in set(labelled)).items():
        if times > 1:
            raise InputError(f"label: {times} rows would be called {title}")
    return labelled


def _labels(cells: Sequence[Described], contenders: list[Contender]) -> dict[Contender, str]:
    """`label` is a name for the method of its cells, beside which a baseline keeps its own, or names by method."""
    given: dict[str, dict[Contender, None]] = defaultdict(dict)
    by_method: dict[str, str] = {}
    for cell, contender in zip(cells, contenders, strict=True):
        label = cell.config.get("label")
        if isinstance(label, dict):
            by_method |= {str(name): str(text) for name, text in label.items()}
        elif label is not None:
            given[str(label)][contender] = None
    labels: dict[Contender, str] = {}
    for text, its_rows in given.items():
        rows = [each for each in its_rows if each.method not in DEFAULT_REFERENCES] or list(its_rows)
        methods = list(dict.fromkeys(each.method for each in rows))
        if len(methods) > 1:
            example = f"label='{{{methods[-1]}:{text}}}'"
            raise InputError(f"label={text} would name {' and '.join(methods)}: say which, as in {example}")
        for row in rows:
            if labels.setdefault(row, text) != text:
                raise InputError(f"label: {row} cannot be called both {labels[row]} and {text}")
    for name, text in by_method.items():
        labels |= dict.fromkeys(rows_named(contenders, [name], "label"), text)
    return labels


def _method_title(method: str) -> str:
    base, _, preset = method.rpartition("_")
    if method not in METHOD_TITLES and base in METHOD_TITLES:
        return f"{METHOD_TITLES[base]} ({preset})"
    return METHOD_TITLES.get(method, method)


def _benchmark_title(cell: Described) -> str:
    name, dataset = cell.label.dataset, cell.config["dataset"]
    if name == "custom" and dataset.get("path"):
        return PurePath(str(dataset["path"])).stem or name
    if name not in BENCHMARK_TITLES:
        return name
    editions = [str(dataset[key]) for key in EDITIONS if dataset.get(key)]
    return " ".join([BENCHMARK_TITLES[name], *(EDITION_TITLES.get(each, each) for each in editions)]).strip()


def _told_apart(
    cells: Sequence[Described], titles: list[str], keys: tuple[str, ...], scope: Callable[[int], str]
) -> list[str]:
    """Where cells of one title and scope differ in the settings under `keys`, add enough of those to their titles."""
    settings = [_conditions(cell.config, keys) for cell in cells]
    peers = defaultdict(list)
    for number, title in enumerate(titles):
        peers[title, scope(number)].append(settings[number])
    telling = {group: telling_keys(members) for group, members in peers.items()}
    full_titles = []
    for number, (title, own) in enumerate(zip(titles, settings, strict=True)):
        texts = [_setting_text(key, own[key]) for key in telling[title, scope(number)] if own.get(key) is not None]
        full_titles.append(", ".join(filter(None, [title, *texts])))
    return full_titles


def _conditions(config: Config, keys: tuple[str, ...]) -> dict[str, Any]:
    """A model's groups of settings are only defaults for the methods and protocols, which hold their own copies."""
    settings = flatten({key: config.get(key) for key in keys})
    return {key: value for key, value in settings.items() if not re.fullmatch(NOT_CONDITIONS, key)}


def _setting_text(key: str, value: Any) -> str:
    group, _, name = key.partition(".")
    if name == "name":
        return f"{value} {group}"
    return f"{key.removeprefix('model.').removeprefix('dataset.')}={as_override(value)}"


def _is_named(contender: Contender, reference: str) -> bool:
    """`reference` is a row's label, or a method's name, which some of its settings may follow."""
    if contender.label and reference in (contender.label, contender.title):
        return True
    method, *settings = re.split(r" (?=[\w.]+=)", reference)
    return method.lower() == contender.method.lower() and set(settings) <= set(map(str, contender.variant.settings))


def _reference_among(contenders: list[Contender], reference: str | None, scored_files: bool) -> Contender | None:
    if reference is None:
        usual = [each for each in contenders if each.method.lower() in DEFAULT_REFERENCES]
        if usual:
            return usual[0]
        return contenders[0] if scored_files else None
    exact = [each for each in contenders if str(each) == reference]
    named = exact or [each for each in contenders if _is_named(each, reference)]
    if len(named) > 1:
        choices = " or ".join(f"reference=\"'{each}'\"" for each in named[:3])
        raise InputError(f"reference={reference} was run with several settings: choose one, as in {choices}")
    return named[0] if named else None


def _pairs(contenders: list[Contender], reference: str | None, scored_files: bool) -> list[tuple[Contender, Contender]]:
    """Each contender with the reference. Scored files are also compared with each other."""
    first = _reference_among(contenders, reference, scored_files)
    if first is None:
        return []
    others = [each for each in contenders if each != first]
    pairs = [(each, first) for each in others]
    if scored_files:
        pairs += [(later, earlier) for earlier, later in combinations(others, 2)]
    return pairs


def _of_same_seed(cells: Sequence[Described], number: int, candidates: list[int]) -> list[int]:
    """The candidate with this cell's seed. Failing that, any will do, unless the seed chose the samples."""
    config = cells[number].config
    same = [each for each in candidates if cells[each].config.get("seed") == config.get("seed")]
    if same or config.get("subset"):
        return same[:1]
    return candidates[:1]
