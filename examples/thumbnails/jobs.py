"""Makes thumbnails of a folder's pictures in parallel, and then a contact sheet of them.

    python -m workers --app jobs:app --concurrency 4 &
    stele execution submit -f pictures.make_album '["photos", "album"]'

The steps pass paths, since every value is kept in Redis. So all workers must see these folders.
"""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

import stele

app = stele.App("pictures")
SIDE = 128
COLUMNS = 4


@dataclass
class Album:
    """The contact sheet, and the files that were left out of it."""

    sheet: Path | None
    unreadable: list[Path]


@app.activity
def list_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file())


# Each attempt has a process to itself, so a decoder that crashes or hangs fails only its picture.
@app.activity(retries=1, timeout=60, raises=[UnidentifiedImageError])
def make_thumbnail(source: Path, folder: Path) -> Path:
    with Image.open(source) as picture:
        thumbnail = ImageOps.fit(ImageOps.exif_transpose(picture), (SIDE, SIDE))
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{source.name}.png"
    thumbnail.convert("RGB").save(target)
    return target


@app.activity
def make_sheet(thumbnails: list[Path], target: Path) -> Path:
    rows = (len(thumbnails) + COLUMNS - 1) // COLUMNS
    sheet = Image.new("RGB", (COLUMNS * SIDE, rows * SIDE), "white")
    for place, path in enumerate(thumbnails):
        row, column = divmod(place, COLUMNS)
        with Image.open(path) as thumbnail:
            sheet.paste(thumbnail, (column * SIDE, row * SIDE))
    sheet.save(target)
    return target


async def try_thumbnail(source: Path, folder: Path) -> Path | None:
    try:
        return await make_thumbnail(source, folder)
    except (UnidentifiedImageError, stele.Failed):
        return None


@app.workflow
async def make_album(photos: Path, album: Path) -> Album:
    sources = await list_files(photos)
    results = await asyncio.gather(*(try_thumbnail(path, album / "small") for path in sources))
    thumbnails = [path for path in results if path]
    unreadable = [source for source, path in zip(sources, results, strict=True) if not path]
    sheet = await make_sheet(thumbnails, album / "sheet.png") if thumbnails else None
    return Album(sheet, unreadable)
