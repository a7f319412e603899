"""The branching fraction of a MadGraph decay chain, from the decay tables in its parameter card."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import product

_WITH_TILDE = {"d": 1, "u": 2, "s": 3, "c": 4, "b": 5, "t": 6, "ve": 12, "vm": 14, "vt": 16}
_WITH_SIGN = {"e-": 11, "mu-": 13, "ta-": 15, "w+": 24}
_NEUTRAL = {"g": 21, "a": 22, "z": 23, "h": 25}
_FLIP = str.maketrans("+-", "-+")

Codes = Mapping[str, frozenset[int]]
Tables = Mapping[int, Mapping[tuple[int, ...], float]]


def _codes(definitions: Sequence[str], slha: str) -> Codes:
    """The PDG codes that each name of a particle or of a group stands for."""
    single, paired = dict(_NEUTRAL), _WITH_TILDE | _WITH_SIGN
    for code, name, numbers in re.findall(r"(?im)^block qnumbers +(\d+) *# *(\S+).*\n((?:[ \t]+\d.*\n)*)", slha):
        (single if re.search(r"(?m)^\s*4\s+0\b", numbers) else paired)[name.lower()] = int(code)
    for name, code in paired.items():
        single |= {name: code, name.translate(_FLIP) if name[-1] in "+-" else f"{name}~": -code}
    codes = {name: frozenset([code]) for name, code in single.items()}
    for definition in definitions:
        _, name, *members = definition.lower().replace("=", " ").split()
        if set(members) <= codes.keys():
            codes[name] = frozenset().union(*(codes[member] for member in members))
        else:
            codes.pop(name, None)
    return codes


def _tables(slha: str, codes: Codes) -> Tables:
    """For each particle and antiparticle that has a table, the fraction of each set of products."""
    known, tables = frozenset().union(*codes.values()), {}
    for code, lines in re.findall(r"(?ims)^decay +(\d+)[^\n]*(.*?)(?=^decay|^block|\Z)", slha):
        rows = [row for line in lines.splitlines() if (row := line.partition("#")[0].split())]
        for sign in (-1, 1) if rows else ():
            tables[sign * int(code)] = {
                tuple(sorted(sign * int(p) if -int(p) in known else int(p) for p in row[2:])): float(row[0])
                for row in rows
            }
    return tables


def _split(chain: str) -> list[str]:
    """The parts between the commas that are in no bracket.

    >>> _split("p p > t t~, (t > w+ b, w+ > j j), t~ > w- b~")
    ['p p > t t~', 't > w+ b, w+ > j j', 't~ > w- b~']
    """
    parts, depth = [""], 0
    for letter in chain:
        depth += (letter == "(") - (letter == ")")
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [part.strip()[1:-1] if part.strip().startswith("(") else part.strip() for part in parts]


def _sides(step: str, codes: Codes) -> tuple[frozenset[int], set[tuple[int, ...]]]:
    """What a step starts from, and each set of products that it allows."""
    before, after = (side.split() for side in re.sub(r"@\s*\d+|\w+(\^2)?\s*[<=]?=\s*\d+|{\w+}", "", step).split(">"))
    return codes[before[0]], {tuple(sorted(choice)) for choice in product(*(codes[name] for name in after))}


def _fraction(products: Sequence[int], decays: Sequence[str], codes: Codes, tables: Tables) -> float:
    """The share in which `products` decay as listed. Equal particles take one decay each if there are as many."""
    total = 1.0
    for code in set(products):
        shares, listed = [], []
        for step, *later in map(_split, decays):
            parents, channels = _sides(step, codes)
            if code in parents:
                table = tables[code]
                shares.append(sum(table[c] * _fraction(c, later, codes, tables) for c in channels & table.keys()))
                listed.append((frozenset(channels), *later))
        count = products.count(code)
        if len(shares) == count:
            orders = math.factorial(count) / math.prod(math.factorial(listed.count(one)) for one in set(listed))
            total *= orders * math.prod(shares)
        elif shares:
            total *= sum(shares) ** count
    return total


def chain_branching(process: str, definitions: Sequence[str], slha: str) -> float | None:
    """The branching fraction of a process's decays, if the tables have them all and it is the same in every channel.

    A parameter card has a particle's table only if its width was computed, as with `Auto`.
    """
    try:
        codes = _codes(definitions, slha)
        (production, *decays), tables = _split(process.lower()), _tables(slha, codes)
        found = [_fraction(products, decays, codes, tables) for products in _sides(production, codes)[1]]
    except (LookupError, ValueError):  # a particle without a table, or syntax that narrows a decay in other ways
        return None
    return min(1, found[0]) if 0 < min(found) <= max(found) < min(1.001, 1.000001 * min(found)) else None
