"""Draws docs/images/lessons/ anew from the lessons: python docs/make_lesson_images.py"""

import io
from pathlib import Path

from PIL import Image

import desim as ds

DOCS = Path(__file__).resolve().parent


def main() -> None:
    folder = DOCS / "images" / "lessons"
    folder.mkdir(parents=True, exist_ok=True)
    for lesson in sorted((DOCS.parent / "scenarios" / "lessons").glob("*.py")):
        run, drawn = ds.run(lesson), io.BytesIO()
        run.plot(run.info["scenario"]["picture"]).savefig(drawn, dpi=85)
        # A palette keeps each picture to a few kilobytes.
        Image.open(drawn).convert("RGB").quantize(128).save(folder / f"{lesson.stem}.png", optimize=True)
        print(lesson.name)


if __name__ == "__main__":
    main()
