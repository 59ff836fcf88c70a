"""Text scenes: photos with a small sign, number plate or tag drawn on them, and a question about it.

    python scripts/make_signs.py FOLDER PHOTO... [--count N] [--seed S] [--areas LOW HIGH] [--crowded SHARE]

Writes the pictures and `signs.jsonl`, a file for `dataset=custom` whose `target` is the sign's box. Size, font, colour,
contrast, angle and text vary. A crowded scene also holds a sign of another kind, which the question is not about.
"""

import argparse
import json
import math
import random
from dataclasses import dataclass
from pathlib import Path
from string import digits

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Box = tuple[int, int, int, int]
Areas = tuple[float, float]  # of the smallest and the largest sign, as shares of the photo

WORDS = """exit open sale taxi hotel pizza bank cafe slow park books museum bakery danger closed tickets police school
market river beach garden bridge station library cinema office harbor pharmacy water music Lindell Marlow Oakridge
Novara Kestrel Bexley Tamarind Ashgrove Corwin Delmar Fenwick Halston Juniper Quarry Rosario Sutton Verona
Winslow""".split()  # noqa: SIM905
FONT_FOLDER = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
FONTS = """DejaVuSans DejaVuSans-Bold DejaVuSans-BoldOblique DejaVuSansMono-Bold DejaVuSerif DejaVuSerif-Bold
STIXGeneralBol STIXGeneralBolIta cmss10 cmb10""".split()  # noqa: SIM905
COLOURS = {  # the name that a question uses: the sign's colour, and its letters'
    "white": ("#f0efe8", "#202020"),
    "yellow": ("#e8c530", "#181818"),
    "green": ("#17683f", "#f2f2f2"),
    "blue": ("#1d4796", "#f2f2f2"),
    "red": ("#b3242a", "#f8f0e8"),
    "black": ("#1c1c1e", "#e6dcb8"),
}
SIDES = (1024, 1280, 1600)  # of the photo, in pixels
MAX_ANGLE = 14  # degrees


@dataclass(frozen=True)
class Sign:
    text: str
    colour: str
    question: str


def word_sign(rng: random.Random, colour: str) -> Sign:
    word = rng.choice(WORDS)
    questions = [f"What is written on the {colour} sign?", f"What does the small {colour} sign say?"]
    return Sign(rng.choice([word.upper(), word.title()]), colour, rng.choice(questions))


def number_plate(rng: random.Random, colour: str) -> Sign:
    letters = rng.choices("ABCDEFGHJKLMNPRSTUVWXYZ", k=3)
    numbers = rng.choices(digits, k=rng.choice([3, 4]))
    questions = ["What is the license plate number?", "What is written on the number plate?"]
    return Sign("".join(letters + numbers), colour, rng.choice(questions))


def number_tag(rng: random.Random, colour: str) -> Sign:
    questions = [f"What number is on the {colour} tag?", f"Which number is shown on the {colour} label?"]
    return Sign(str(rng.randrange(100, 100_000)), colour, rng.choice(questions))


def paint(sign: Sign, area: float, rng: random.Random) -> Image.Image:
    """The sign as a camera would see it, covering about `area` pixels before it is turned."""
    font = ImageFont.truetype(FONT_FOLDER / f"{rng.choice(FONTS)}.ttf", 96)
    left, top, right, bottom = font.getbbox(sign.text)
    margin = rng.randrange(16, 48)
    width, height = right - left + 2 * margin, bottom - top + 2 * margin
    ground, ink = COLOURS[sign.colour]
    panel = Image.new("RGB", (width, height), ground)
    draw = ImageDraw.Draw(panel)
    draw.text((margin - left, margin - top), sign.text, ink, font)
    if rng.random() < 0.5:
        draw.rounded_rectangle((4, 4, width - 5, height - 5), 12, outline=ink, width=4)

    panel = ImageEnhance.Contrast(panel).enhance(rng.uniform(0.55, 1))
    panel = ImageEnhance.Brightness(panel).enhance(rng.uniform(0.7, 1))
    seen_from_aside = panel.convert("RGBA").resize((round(width * rng.uniform(0.7, 1)), height))
    turned = seen_from_aside.rotate(rng.uniform(-MAX_ANGLE, MAX_ANGLE), Image.Resampling.BICUBIC, expand=True)
    scale = math.sqrt(area / (seen_from_aside.width * seen_from_aside.height))
    return ImageOps.scale(turned, scale, Image.Resampling.LANCZOS)


def overlap(first: Box, second: Box) -> bool:
    return first[0] < second[2] and second[0] < first[2] and first[1] < second[3] and second[1] < first[3]


def place(image: Image.Image, sign: Sign, areas: Areas, taken: list[Box], rng: random.Random) -> Box:
    """Draw the sign on a free spot of the image, and return its box."""
    share = math.exp(rng.uniform(*np.log(areas)))
    panel = paint(sign, share * image.width * image.height, rng)
    while True:
        left = round(rng.uniform(0.03, 0.97) * (image.width - panel.width))
        top = round(rng.uniform(0.03, 0.97) * (image.height - panel.height))
        box = (left, top, left + panel.width, top + panel.height)
        if not any(overlap(box, other) for other in taken):
            image.paste(panel, box, panel)
            return box


def scene(photo: Image.Image, areas: Areas, crowded: float, rng: random.Random) -> tuple[Image.Image, Sign, Box]:
    side = rng.choice(SIDES)
    image = ImageOps.contain(photo.convert("RGB"), (side, side), Image.Resampling.BICUBIC)
    kind = rng.choice([word_sign, word_sign, number_plate, number_tag])
    colour = rng.choice(["white", "yellow"] if kind is number_plate else list(COLOURS))
    sign = kind(rng, colour)
    target = place(image, sign, areas, [], rng)
    if rng.random() < crowded:
        other_kind = number_tag if kind is word_sign else word_sign
        other_colour = rng.choice([name for name in COLOURS if name != colour])
        place(image, other_kind(rng, other_colour), areas, [target], rng)
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 0.8))), sign, target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--count", type=int, help="how many scenes; by default, one for each photo")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--areas", type=float, nargs=2, default=(0.0006, 0.005), help="a sign's share of its photo")
    parser.add_argument("--crowded", type=float, default=0.5, help="the share of scenes with a second sign")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for number in range(options.count or len(options.photos)):
        photo = options.photos[number % len(options.photos)]
        name = f"{photo.stem}-{number}"
        rng = random.Random(f"{options.seed} {name}")
        image, sign, target = scene(Image.open(photo), options.areas, options.crowded, rng)
        image.save(options.folder / f"{name}.jpg", quality=80)
        row = {"id": name, "image": f"{name}.jpg", "question": sign.question, "answer": sign.text, "target": target}
        lines.append(json.dumps(row) + "\n")
    (options.folder / "signs.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
