"""Numbers with units, as physicists type them."""

import math
import re
import unicodedata
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

_FEMTOBARNS = {"zb": 1e-6, "ab": 1e-3, "fb": 1.0, "pb": 1e3, "nb": 1e6, "ub": 1e9, "μb": 1e9, "mb": 1e12}
_LUMINOSITIES = {
    spelling.format(unit): 1 / size
    for unit, size in _FEMTOBARNS.items()
    for spelling in ("/{}", "1/{}", "{}-1", "{}^-1", "{}^{{-1}}", "{}^(-1)", "{}**-1", "i{}", "inv{}")
}
_ENERGIES = {"": 1.0, "MeV": 1e-3, "GeV": 1.0, "TeV": 1e3}
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = re.compile(rf"({_NUMBER})\s*(.*)")
_POWER_OF_TEN = re.compile(r"^(?:([\d.]+) *(?:[x×*·]|\\times|\\cdot) *)?10 *(?:\^|\*\*)[{(]?([-+]?\d+)[})]?")


def _plain(given: Any) -> str:
    """Text with raised digits and powers of ten as a keyboard has them.

    >>> _plain("1.17 × 10⁻² pb"), _plain("10^3 fb⁻¹")
    ('1.17e-2 pb', '1e3 fb^-1')
    """
    text = (
        unicodedata.normalize("NFKC", re.sub("[⁺⁻⁰¹²³⁴-⁹]+", r"^\g<0>", str(given))).replace("−", "-").replace("–", "-")
    )
    return _POWER_OF_TEN.sub(lambda match: f"{match[1] or 1}e{match[2]}", text.strip())


def _parse(given: Any, units: dict[str, float], example: str) -> float:
    text = _plain(given)
    if re.search(r"\d,\d", text):
        raise ValueError(f"the comma in {given!r} is ambiguous. Use a decimal point only, as in '{example}'.")
    match = _QUANTITY.fullmatch(text)
    if not match or not math.isfinite(float(match[1])):
        raise ValueError(f"{given!r} is not a number with a unit. Write it like '{example}'.")
    unit = match[2].replace(" ", "")
    if unit not in units:
        if unit.startswith(("±", "+-", "+/-")):
            raise ValueError(f"{given!r} has an error with it. Write the value alone, like '{example}'.")
        cause = f"has the unit {match[2]!r}, which does not fit here" if unit else "has no unit"
        raise ValueError(f"{given!r} {cause}. Write it like '{example}'.")
    return float(match[1]) * units[unit]


def femtobarns(given: Any) -> float:
    """A cross section in fb.

    >>> femtobarns("1.5e-2 pb")
    15.0
    """
    return _parse(given, _FEMTOBARNS, "11.7 fb")


def inverse_femtobarns(given: Any) -> float:
    """A luminosity in 1/fb.

    >>> inverse_femtobarns("3 ab⁻¹"), inverse_femtobarns("139/fb")
    (3000.0, 139.0)
    """
    return _parse(given, _LUMINOSITIES, "3000 /fb")


def gev(given: Any) -> float:
    """An energy, mass or momentum in GeV, which is also the unit of a bare number.

    >>> gev("1.5 TeV"), gev(25)
    (1500.0, 25.0)
    """
    return _parse(given, _ENERGIES, "25.5 GeV")


def share(given: Any) -> Any:
    """A percentage, ratio or product as a plain number. Anything else is left as it is.

    >>> share("4.2%"), share("1/4"), share("2 * 0.5 × 3/4"), share("half")
    (0.042, 0.25, 0.75, 'half')
    """
    total = 1.0
    for factor in re.split("[*×x]", _plain(given)) if isinstance(given, str) else [""]:
        match = re.fullmatch(rf" *({_NUMBER}) *(?:(%)|/ *({_NUMBER}))? *", factor)
        if not match or not (divisor := 100 if match[2] else float(match[3] or 1)):
            return given
        total *= float(match[1]) / divisor
    return float(f"{total:.15g}")


_WITH_A_UNIT = WithJsonSchema({"type": "string", "pattern": "[0-9].*[bB]"})

CrossSection = Annotated[float, BeforeValidator(femtobarns), Field(gt=0), _WITH_A_UNIT]
Luminosity = Annotated[float, BeforeValidator(inverse_femtobarns), Field(gt=0), _WITH_A_UNIT]
GeV = Annotated[float, BeforeValidator(gev), Field(ge=0)]
