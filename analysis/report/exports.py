"""Tables as CSV and LaTeX, and the folder that holds them and the figures beside the page."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from briki import __version__
from briki.analysis.tables import Number, TextTable
from briki.atomic import replacing, write_json
from briki.errors import BrikiError

FOLDER = "report"
_INDEX = "index.json"
_OUR_NAMES = re.compile(r"((figures|tables)/)?[\w+][\w+.-]*", re.ASCII)

_LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "#$%&_{}"},
    **{symbol: f"${symbol}$" for symbol in "<>|"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"`": r"\textasciigrave{}", '"': r"\texttt{\char34}", "±": r"$\pm$", "×": r"$\times$", "−": "$-$"},
    **{"≥": r"$\geq$", "≤": r"$\leq$", "≠": r"$\neq$", "→": r"$\to$", "ℓ": r"$\ell$", "∓": r"$\mp$"},
    **{symbol: f"$^{{{plain}}}$" for symbol, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-", strict=True)},
    **{symbol: f"$_{digit}$" for digit, symbol in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{
        letter: f"$\\{name.lower() if letter.islower() else name.title()}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
        for name in [unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")]
    },
}


def _latex(text: str) -> str:
    r"""Text that LaTeX sets as it is written.

    >>> print(_latex("S++S-- → t t̄, 5%"))
    S++S-{}- $\to$ t \={t}, 5\%
    """
    escaped = "".join(_LATEX.get(c, c if c.isprintable() else " ") for c in unicodedata.normalize("NFC", text))
    if isinstance(text, Number):
        escaped = re.sub(r"(?<=[\d)])e\+?(-?)0*(\d+)", r"$\\times10^{\1\2}$", re.sub(r"(?<!e)-(?=\d)", "$-$", escaped))
    return re.sub("([a-zA-Z])[\u0304\u0305]", r"\\={\1}", re.sub(r"^(?=\s*[\[*])|(?<=-)(?=-)", "{}", escaped))


def as_latex(title: str, table: TextTable) -> str:
    """A `tabular` to `\\input`. It needs no package."""
    columns = "l" * table.labels + "r" * (len(table.headings) - table.labels)
    head, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in [table.headings, *table.rows])
    lines = [f"% {_latex(title)}", rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline", *rows]
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _inert(value: object) -> object:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value


def as_csv(table: TextTable) -> str:
    """A table with its numbers unrounded. An error, a spread or each end of a range gets a column of its own."""
    rows = [[cell.parts if isinstance(cell, Number) else {"": cell} for cell in row] for row in table.rows]
    columns = [
        (place, part)
        for place in range(len(table.headings))
        for part in dict.fromkeys(part for row in rows for part in row[place]) or [""]
    ]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_inert(f"{table.headings[place]} {part}".strip()) for place, part in columns)
    writer.writerows([_inert(row[place].get(part)) for place, part in columns] for row in rows)
    return text.getvalue()


def _listed(folder: Path) -> set[str]:
    """The files that earlier reports wrote."""
    if not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*"))):
        return set()
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        return {name for name in index["briki"] and index["files"] if _OUR_NAMES.fullmatch(name)}
    except (OSError, ValueError, LookupError, TypeError):
        raise BrikiError(
            f"{folder}: is in the way, and is not briki's or is damaged. Move it, or choose another output folder."
        ) from None


def write_files(output: Path, files: Mapping[str, bytes]) -> None:
    """Write a report's files, and remove those of earlier reports. Files that a user put beside them stay."""
    folder = output / FOLDER
    stale = _listed(folder) - files.keys()
    write_json(folder / _INDEX, {"briki": __version__, "files": sorted(stale | files.keys())})
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    for name, data in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(data)
    write_json(folder / _INDEX, {"briki": __version__, "files": sorted(files)})
