"""`torchknn segment`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Json, Search, Vote, given, option

EXAMPLES = [
    "torchknn segment photo.jpg --output mask.png",
    "torchknn segment photo.jpg --overlay --output tinted.jpg -k 17",
]


def segment(
    photo: Annotated[str, typer.Argument(metavar="PHOTO", help="A picture: JPEG, PNG, TIFF, WebP and more.")],
    *,
    output: Annotated[
        Path, option("--output", "-o", metavar="MASK", help="The picture to write, such as mask.png.")
    ],
    overlay: Annotated[
        bool, option("--overlay", help="Tint the photo's skin, rather than write a mask.")
    ] = False,
    as_json: Json = False,
    vote: Vote,
    search: Search,
) -> None:
    """Classify every pixel of a photo by its colour: skin is white, and the rest black."""
    from torchknn._workflows import photos

    from . import sources, terminal

    sources.check_files([photo], output)
    with terminal.progress("Working") as progress:
        found = photos.segment(photo, output, given(vote, search), overlay=overlay, progress=progress)
    if as_json:
        terminal.print_json({**found._asdict(), "output": str(output)})
    else:
        terminal.say(
            f"Wrote {output}: {found.skin_share:.1%} of {found.width} x {found.height} pixels are skin "
            f"({found.colours:,} distinct colours, on {found.device})"
        )
