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
    from .views.wording import scale_notes

    sources.check_files([photo], output=output)
    with terminal.Progress("Working") as progress:
        found = photos.segment(photo, output, given(vote, search), overlay=overlay, progress=progress)
    terminal.notes(scale_notes([found.gain], [found.scale]))
    if as_json:
        report = {name: value for name, value in found._asdict().items() if name != "gain"}
        terminal.print_json({**report, "output": str(output)})
    else:
        unsure = f"; {found.abstained:.1%} had no neighbour within --max-distance" if found.abstained else ""
        terminal.say(
            f"Wrote {output}: {found.skin_share:.1%} of {found.width} x {found.height} pixels are skin "
            f"({found.colours:,} distinct colours, on {found.device}){unsure}"
        )
