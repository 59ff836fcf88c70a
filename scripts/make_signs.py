"""Small-sign scenes: a word on a sign that covers about 0.15% of a photo. Writes images and `signs.jsonl`.

    python scripts/make_signs.py FOLDER PHOTO... [--count N] [--seed S]

The result is a file for `dataset=custom`. The demo's scenes come from scikit-image's astronaut, coffee and rocket.
"""

import argparse
import json
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

WORDS = """EXIT OPEN SALE TAXI HOTEL PIZZA BANK CAFE STOP SLOW PARK BOOKS MUSEUM BAKERY DANGER CLOSED TICKETS POLICE
SCHOOL MARKET RIVER BEACH GARDEN BRIDGE STATION LIBRARY CINEMA OFFICE HARBOR PHARMACY WATER MUSIC""".split()  # noqa: SIM905
SIDE, LETTER_HEIGHT, MARGIN = 1536, 14, 10  # pixels


def scene(photo: Image.Image, word: str, rng: random.Random) -> Image.Image:
    image = ImageOps.contain(photo.convert("RGB"), (SIDE, SIDE), Image.Resampling.BICUBIC)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(LETTER_HEIGHT)
    centre = [int(rng.uniform(0.1, 0.9) * length) for length in image.size]
    left, top, right, bottom = draw.textbbox(centre, word, font, anchor="mm")
    draw.rectangle((left - MARGIN, top - MARGIN, right + MARGIN, bottom + MARGIN), "white", "black", width=2)
    draw.text(centre, word, "black", font, anchor="mm")
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(options.seed)
    words, lines = rng.sample(WORDS, len(WORDS)), []
    for number in range(options.count):
        photo, word = options.photos[number % len(options.photos)], words[number % len(words)]
        name = f"{photo.stem}-{number}"
        scene(Image.open(photo), word, rng).save(options.folder / f"{name}.jpg", quality=85)
        row = {
            "id": name,
            "image": f"{name}.jpg",
            "question": "What word is written on the small sign?",
            "answer": word,
        }
        lines.append(json.dumps(row) + "\n")
    (options.folder / "signs.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
