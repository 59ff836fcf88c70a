"""The bundled scenes: small signs on public-domain photos, and two captions. An illustration, not a benchmark."""

from pathlib import Path

from foveate.benchmarks.base import one_of
from foveate.benchmarks.custom import Custom

FOLDER = Path(__file__).parents[1] / "demo_data"


class Demo(Custom):
    scenes = FOLDER

    def __init__(self, part: str = "signs") -> None:
        one_of("part", part, ("signs", "captions"))
        super().__init__(
            path=self.scenes / f"{part}.jsonl", vocabulary=FOLDER / "objects.txt" if part == "captions" else None
        )
