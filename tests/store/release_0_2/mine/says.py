from dataclasses import dataclass
from pathlib import Path

import foveate


@dataclass(frozen=True)
class Says(foveate.Method):
    file: str

    def __call__(self, question):
        yield from ()
        return foveate.Answer(Path(self.file).read_text() + Path("mark.txt").read_text(), [1])
