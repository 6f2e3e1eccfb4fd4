"""`--report`: one HTML page that needs no other file."""

import base64
from collections.abc import Iterable, Mapping
from pathlib import Path

import jinja2

from torchknn._util.atomic import replacing

from .. import terminal
from ..flags import spelt
from ..plots.canvas import Plot, as_svg
from .blocks import Block, Grid, Line, toned

_TERMS = {
    "Accuracy": "The share of the test rows that were given their true class.",
    "Balanced accuracy": "The mean of the classes' recalls: a rare class counts as much as a common one.",
    "Precision": "Of the rows that were given a class, the share that truly have it.",
    "Recall": "Of the rows that truly have a class, the share that were given it.",
    "F1": "The harmonic mean of precision and recall. Macro F1 is its mean over the classes.",
    "Kappa": "Accuracy on a scale where guessing gives 0 and no mistake gives 1.",
    "AUC": "The chance that a row of a class gets a higher probability for it than another row does, "
    "averaged over the classes. Guessing gives 0.5.",
    "R²": "The share of the label's variance that the predictions account for. Its mean would give 0.",
    "RMSE": "The square root of the mean squared error. It weighs large errors heavily.",
    "MAE": "The mean size of the errors.",
    "Baseline": "The score of ignoring the features. A model is of use only where it does better.",
    "95% interval": "Where the score on many more such rows would probably lie, given this few to test on.",
    "Leave-one-out": "Each row is predicted from all the others.",
    "Folds": "The rows are dealt into parts, and each part is predicted from the rest.",
    "Importance": "Features that say the same thing cover for each other, and may seem to matter little.",
}

_TEMPLATE = """\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2329; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1, p, dd { overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; border-bottom: 1px solid #d5dae0; }
h3 { font-size: 1rem; margin: 1.5rem 0 .3rem; }
p { margin: .35rem 0; }
.wide { overflow-x: auto; margin-bottom: 1rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .6rem; text-align: right; border-bottom: 1px solid #e8ebee; }
th { border-bottom-color: #8a949e; vertical-align: bottom; }
.left { text-align: left; }
.strong, .good, dt { font-weight: 600; }
.good { color: #14692e; } .bad { color: #b3261e; } .faint { color: #6b747d; }
.warning { display: block; background: #fff5d6; border-left: 4px solid #d99a00; padding: .4rem .7rem; }
pre { background: #f3f5f7; padding: .6rem; white-space: pre-wrap; }
img { max-width: 100%; }
img, table { break-inside: avoid; }
dl { display: grid; grid-template-columns: max-content auto; gap: .2rem 1rem; }
dd { margin: 0; }
</style>
</head>
<body>
<h1>{{ title }}</h1>
<h2>The data</h2>
{% for note in notes %}
<p>{% if not loop.first %}Note: {% endif %}{{ note }}</p>
{% endfor %}
<h2>The result</h2>
{% for block in blocks %}
{% if block | kind == "Line" %}
<p>{% for part in block.parts %}<span class="{{ part.tone }}">{{ part.text }}</span>{% endfor %}</p>
{% elif block | kind == "Command" %}
<p>{{ block.title }}</p>
<pre>{{ block.text }}</pre>
{% elif block | kind == "Grid" %}
<h3>{{ block.title }}</h3>
<div class="wide"><table>
<tr>{% for name in block.header %}
<th{% if loop.index0 in block.left %} class="left"{% endif %}>{{ name | replace("\\n", " ") }}</th>
{% endfor %}</tr>
{% for row in block.rows %}
<tr>{% for cell in row | map("toned") %}
<td class="{{ cell.tone }}{% if loop.index0 in block.left %} left{% endif %}">{{ cell.text }}</td>
{% endfor %}</tr>
{% endfor %}
</table></div>
{% endif %}
{% endfor %}
{% for heading, picture in pictures.items() %}
<h2>{{ heading }}</h2>
<img alt="{{ heading }}" src="data:image/svg+xml;base64,{{ picture }}">
{% endfor %}
<h2>What the terms mean</h2>
<dl>
{% for term, meaning in terms.items() %}
<dt>{{ term }}</dt><dd>{{ meaning }}</dd>
{% endfor %}
</dl>
</body>
</html>
"""


def write(
    path: Path, title: str, notes: Iterable[str], blocks: list[Block], plots: Mapping[str, Plot]
) -> None:
    """Write the page: `notes` on the data, the result, each plot under its heading, and the terms used."""
    pages = jinja2.Environment(
        autoescape=True, trim_blocks=True, finalize=lambda text: terminal.printable(spelt(text))
    )
    pages.filters["toned"] = toned
    pages.filters["kind"] = lambda block: type(block).__name__
    wording = " ".join(map(_wording, blocks)).lower()
    page = pages.from_string(_TEMPLATE).render(
        title=title,
        notes=notes,
        blocks=blocks,
        pictures={heading: base64.b64encode(as_svg(plot)).decode() for heading, plot in plots.items()},
        terms={term: meaning for term, meaning in _TERMS.items() if term.lower() in wording},
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
    terminal.tell(f"Saved the report as {path}")


def _wording(block: Block) -> str:
    if isinstance(block, Grid):
        return " ".join([block.title or "", *block.header]).replace("\n", " ")
    return "".join(part.text for part in block.parts) if isinstance(block, Line) else ""
