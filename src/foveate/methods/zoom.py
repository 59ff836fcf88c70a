"""Zoom, our own method: crop where the model looks, and crop again while that changes its answer. See docs/zoom.md."""

from dataclasses import dataclass, replace

from foveate.engine.passes import Plan
from foveate.errors import check, is_number, is_whole
from foveate.focus import Focus, coarse_maps, enlarged_crop, square_at_peak
from foveate.methods.base import Answer, Layers, Method, Question, as_window, check_depth
from foveate.models.checkpoint.description import Shape
from foveate.records import Box

FLOOR = 0.5  # of the mean attention, added to a divisor so that ignored cells cannot stand out
WORD_WEIGHT = 2
SHRINK = 0.63  # of the side, from one crop to the next
MAX_STEPS = 16  # of an answer that is only watched
MAX_CHARACTERS = 200  # of the question's end, which the model repeats


@dataclass(frozen=True)
class Glance:
    """What the model made of one box of the image."""

    box: Box
    text: str
    log_prob: float
    answer_map: Focus  # where the answer looked more than the question's words did
    joint_map: Focus  # also where any one word looked more than the others did


@dataclass(frozen=True)
class Zoom(Method):
    layers: Layers  # for the answer's attention
    word_layers: Layers  # for the attention of the question's words
    side: float = 0.4  # of the first crop, as a share of the side of a square of the image's area
    crops: int = 3  # the most that go through the vision tower
    sharp: float = 2.0  # an answer map with this peak shows that the answer was read from one spot

    def __call__(self, question: Question) -> Plan[Answer]:
        image = question.image
        whole = yield from self._glance(question, (0, 0, *image.size))
        box = square_at_peak(whole.joint_map, self.side, image.size)
        if self.crops > 1:
            box = yield from self._refine(question, whole, box)
        inactive = "the box is the whole image" if box == whole.box else None
        crop = enlarged_crop(image, box)
        return (yield from question.answer(image, crop, box=box, focus=whole.joint_map, inactive=inactive))

    def _refine(self, question: Question, whole: Glance, box: Box) -> Plan[Box]:
        size, side = question.image.size, self.side
        before, latest = whole, (yield from self._glance(question, box))
        if not self._is_sharp(latest):  # there is no detail to read, so only centre the crop better
            return square_at_peak(latest.joint_map, side, size)
        glances = [latest]
        while len(glances) < self.crops and self._is_sharp(latest) and latest.text != before.text:
            side *= SHRINK
            before = latest
            latest = yield from self._glance(question, square_at_peak(before.answer_map, side, size))
            glances.append(latest)
        return max(glances, key=lambda glance: glance.log_prob).box

    def _is_sharp(self, glance: Glance) -> bool:
        return glance.answer_map.grid.max() >= self.sharp

    def _glance(self, question: Question, box: Box) -> Plan[Glance]:
        view = replace(question, image=enlarged_crop(question.image, box))
        late, early = (range(first, last + 1) for first, last in (self.layers, self.word_layers))
        # Only a row's last token has attention to read, so the model is made to say the question word by word.
        asked, repeated = yield [
            view.look(watch=late, steps=min(MAX_STEPS, question.max_new_tokens)),
            view.look("", watch=[*late, *early], forced=f" {question.wording[-MAX_CHARACTERS:]}\n"),
        ]
        answer = coarse_maps(asked.attention).mean(axis=0)
        usual = coarse_maps(repeated.attention[:, : len(late)]).mean(axis=0)
        words = coarse_maps(repeated.attention[:, len(late) :])  # [token, row, column]
        by_answer = answer / (usual + FLOOR * usual.mean())
        by_words = words.max(axis=0) / (words.mean(axis=0) + FLOOR * words.mean())

        answer_map = Focus(by_answer, asked.window).within(box, view.image.size)
        joint_map = replace(answer_map, grid=by_answer**2 + WORD_WEIGHT * by_words)
        return Glance(box, asked.text.casefold().rstrip("."), asked.token_log_probs.sum(), answer_map, joint_map)

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", as_window(self.layers))
        object.__setattr__(self, "word_layers", as_window(self.word_layers, "word_layers"))
        check(is_number(self.side, 0, 1) and self.side > 0, "side", self.side, "a share above 0, up to 1")
        check(is_whole(self.crops, 1), "crops", self.crops, "a whole number from 1 up")
        check(is_number(self.sharp, 0), "sharp", self.sharp, "a number from 0 up")

    def check(self, shape: Shape) -> None:
        check_depth(self.layers, shape)
        check_depth(self.word_layers, shape)
