"""Which figure stands where: each paper's own layout, and a plain one for any other sweep."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from foveate.report.metrics import CAPTION_METRICS, metric, tabled
from foveate.report.results import Result, over_seeds, telling_fields

DATASETS = {"aokvqa": "A-OKVQA", "pope": "POPE", "vstar": "V*", "textvqa": "TextVQA", "chair": "CHAIR"}
METHODS = {
    "baseline": "Original",
    "sam_crop": "SAM",
    "yolo_crop": "YOLO",
    "clip_crop": "CLIP",
    "vicrop_rel_att": "ViCrop rel-att",
    "vicrop_grad_att": "ViCrop grad-att",
    "vicrop_pure_grad": "ViCrop pure-grad",
    "carve_released": "CARVE",
    "pai": "PAI",
    "hgai": "HGAI",
    "iat": "IAT",
    "adaiat_released": "AdaIAT",
}


class Slot(NamedTuple):
    result: Result
    metric: str
    split: str = ""


Place = tuple[tuple[str, ...], str, Slot]  # row, column, what stands there


@dataclass
class Grid:
    title: str
    keys: list[str]  # the headings of the columns that name a row
    rows: dict[tuple[str, ...], dict[str, Slot]] = field(default_factory=dict)
    relative_gains: bool = False

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))

    @property
    def unit(self) -> str:
        """What the intervals treat as drawn at random."""
        return "seed" if any(len(result.cells) > 1 for result in self.results) else "image"

    @property
    def results(self) -> list[Result]:
        return list(dict.fromkeys(slot.result for row in self.rows.values() for slot in row.values()))


def arrange(title: str, keys: list[str], places: Iterable[Place], relative_gains: bool = False) -> Grid:
    places = list(places)
    if len({place[:2] for place in places}) < len(places):  # the sweep varies more than this layout shows
        keys = [*keys, "Cell"]
        places = [((*row, " ".join(filter(None, slot.result.label[1:4]))), at, slot) for row, at, slot in places]
    grid = Grid(title, keys, relative_gains=relative_gains)
    firsts = list(dict.fromkeys(row[0] for row, _, _ in places))
    for row, column, slot in sorted(places, key=lambda place: firsts.index(place[0][0])):
        grid.rows.setdefault(row, {})[column] = slot
    return grid


def by_dataset(results: list[Result]) -> dict[str, list[Result]]:
    datasets = dict.fromkeys(result.label.dataset for result in results)
    return {name: [result for result in results if result.label.dataset == name] for name in datasets}


def heading(results: list[Result]) -> str:
    """What these results have in common."""
    label, telling = results[0].label, telling_fields(results)
    parts = {
        "dataset": DATASETS.get(label.dataset, label.dataset),
        "model": label.model,
        "variant": label.variant,
        "protocol": f"protocol {label.protocol}",
    }
    return ", ".join(text for name, text in parts.items() if text and name not in telling)


def _labelled(title: str, results: list[Result], slots: Callable[[Result], dict[str, Slot]]) -> Grid:
    fields = telling_fields(results)
    places = (
        (tuple(getattr(result.label, name) for name in fields), column, slot)
        for result in results
        for column, slot in slots(result).items()
    )
    return arrange(title, [name.capitalize() for name in fields], places)


def _metrics(result: Result, names: Iterable[str]) -> dict[str, Slot]:
    return {metric(name).title: Slot(result, name) for name in names}


def plain_grid(results: list[Result], suffix: str = "") -> Grid:
    """The results of one dataset: a row a cell, a column a metric."""
    names = tabled(dict.fromkeys(name for result in results for name in result.estimates)) or ["Result"]
    return _labelled(heading(results) + suffix, results, lambda result: _metrics(result, names))


def split_grids(results: list[Result]) -> list[Grid]:
    def slots(result: Result) -> dict[str, Slot]:
        return {split: Slot(result, result.headline or "", split) for split in result.splits}

    return [
        _labelled(f"{heading(group)}: {metric(group[0].headline or '').title} by split", group, slots)
        for group in by_dataset([result for result in results if len(result.splits) > 1]).values()
    ]


def seed_grids(results: list[Result]) -> list[Grid]:
    means = [mean for mean in over_seeds(results) if len(mean.cells) > 1]
    return [plain_grid(group, " (means over seeds)") for group in by_dataset(means).values()]


def _setting(result: Result, key: str) -> str:
    """A row's name in one of CARVE's tables."""
    if result.label.method == "baseline":
        return "w/o CARVE"
    value = result.settings.get(key, result.label.method)
    return str(value[0] if key == "layers" and value[0] == value[-1] else value)


def _method(result: Result) -> str:
    return METHODS.get(result.label.method, result.label.method)


def _across_datasets(title: str, key: str, results: list[Result]) -> Grid:
    places = (
        ((r.label.model, _setting(r, key)), DATASETS.get(r.label.dataset, r.label.dataset), Slot(r, "accuracy"))
        for r in results
    )
    return arrange(title, ["Model", key.capitalize()], places, relative_gains=True)


def _table3(title: str, results: list[Result]) -> Grid:
    names = ("accuracy", "latency_seconds")
    places = (((r.label.model, metric(name).title), _method(r), Slot(r, name)) for name in names for r in results)
    return arrange(title, ["Model", "Measure"], places)


def _figure7(title: str, results: list[Result]) -> Grid:
    places = (
        ((r.label.model, _setting(r, "p")), f"K = {r.settings['k']}" if "k" in r.settings else "-", Slot(r, "accuracy"))
        for r in results
    )
    return arrange(title, ["Model", "p"], places)


def _across_metrics(title: str, results: list[Result], names: Iterable[str], **keys: Callable[[Result], str]) -> Grid:
    places = (
        ((result.label.model, *(key(result) for key in keys.values())), column, slot)
        for result in results
        for column, slot in _metrics(result, names).items()
    )
    return arrange(title, ["Model", *(key.replace("_", " ").capitalize() for key in keys)], places)


def paper_grids(experiment: str, results: list[Result]) -> list[Grid]:
    """The paper's layout of an experiment, or nothing for any other sweep."""
    if experiment in ("carve_table1", "carve_table2"):
        key = "steps" if experiment == "carve_table1" else "layers"
        return [_across_datasets(f"Accuracy by {key}, in the layout of CARVE's Table {experiment[-1]}", key, results)]
    grids = (_paper_grid(experiment, name, group) for name, group in by_dataset(results).items())
    return [grid for grid in grids if grid]


def _paper_grid(experiment: str, dataset: str, results: list[Result]) -> Grid | None:
    title = f"{DATASETS.get(dataset, dataset)}, in the layout of"
    match experiment:
        case "carve_table3":
            return _table3(f"{title} CARVE's Table 3", results)
        case "carve_table4":
            return _across_metrics(
                f"{title} CARVE's Table 4 (means over seeds)",
                over_seeds(results),
                ("accuracy", "accuracy_std", "relative_gain"),
                general_instruction=lambda result: _setting(result, "general"),
            )
        case "carve_figure7":
            return _figure7(f"Accuracy on {title} CARVE's Figure 7", results)
        case "adaiat_table1":
            return _across_metrics(
                f"{title} AdaIAT's Table 1",
                results,
                CAPTION_METRICS,
                decoding=lambda result: result.config["decoding"]["name"],
                method=_method,
            )
        case "adaiat_ablations":
            title = f"{title} AdaIAT's ablations"
            return _across_metrics(title, results, CAPTION_METRICS, method=_method, setting=lambda r: r.label.variant)
    return None
