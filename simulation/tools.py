"""MadGraph, Pythia and Delphes: installed from conda-forge on first use, or the user's own."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from briki.atomic import cache_folder, owning, replacing
from briki.errors import BrikiError
from briki.progress import progress_bar
from briki.simulation.programs import run_program

DATA = Path(__file__).parent / "data"

_CHANNEL = ("--override-channels", "--channel", "conda-forge")
_DELPHES = ("delphes=3.5.1", "pythia8=8.312", "gxx")
# MadGraph 3.5 has format strings that newer Fortran run-time libraries refuse.
_FORTRAN = ("python=3.11", "six", "gfortran", "libgfortran5<15", "binutils", "make")
_MADGRAPH = "mg5amcnlo=3.5.7"
# A mismatch of string lengths makes this release's MadSpin use the model's defaults for every parameter.
MADSPIN_FIX = ("MadSpin/src/lha_read_ms.f", "character*40", "character*20")
_COMPILE = """g++ -O2 $(root-config --cflags) -I"$1/include" -I"$1" -I"$1/external" -I"$2/include" \
"$3" -o "$4" -L"$1/lib" -L"$1" -L"$2/lib" -Wl,-rpath,"$1/lib:$1:$2/lib" \
-lDelphes -lpythia8 -lEG $(root-config --libs)"""


@dataclass(frozen=True)
class Tools:
    """Where the programs are."""

    madgraph: Path
    delphes: Path
    pythia: Path
    shower: Path
    search_path: tuple[Path, ...]

    def environment(self) -> dict[str, str]:
        """The environment that the programs run in. Delphes' Python must not hide the one MadGraph needs."""
        kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONHOME", "PYTHONPATH")}
        folders = [*self.search_path, os.environ.get("PATH", os.defpath), self.delphes / "bin"]
        return kept | {
            "PATH": os.pathsep.join(map(str, folders)),
            "PYTHIA8DATA": str(self.pythia / "share/Pythia8/xmldoc"),
            "OMP_NUM_THREADS": "1",
            "PYTHONHASHSEED": "0",
        }


def plain_path(path: Path, variable: str) -> Path:
    """`path`, if MadGraph's scripts and makefiles can work there. `variable` is what moves it."""
    if not re.fullmatch(r"[\w/.+@-]+", str(path), re.ASCII):
        raise BrikiError(
            f"{path}: MadGraph cannot work in a path with spaces or special characters. "
            f"Set {variable} to a folder without them."
        )
    return path


def tools_folder() -> Path:
    """The folder that briki installs into."""
    return plain_path(Path(os.environ.get("BRIKI_TOOLS") or cache_folder()).expanduser().absolute(), "BRIKI_TOOLS")


def _micromamba() -> str:
    if found := shutil.which("micromamba"):
        return found
    raise BrikiError(
        "micromamba: not on the PATH, and briki installs the generators with it. Install it (with conda: "
        "'conda install -c conda-forge micromamba'), or name your own installations under 'tools'."
    )


def _conda(action: str, prefix: Path, *packages: str) -> None:
    command = [_micromamba(), action, "--yes", "--prefix", str(prefix), *_CHANNEL, *packages]
    run_program("micromamba", command, prefix.parent, prefix.parent / "install.log", os.environ)


def _install_delphes(prefix: Path) -> None:
    _conda("create", prefix, *_DELPHES)


def _install_madgraph(prefix: Path) -> None:
    _conda("create", prefix, *_FORTRAN)
    # Leading order needs none of the package's loop libraries, and a URL installs a package alone.
    command = [_micromamba(), "search", "--json", *_CHANNEL, _MADGRAPH]
    found = subprocess.run(command, capture_output=True, text=True, check=False)
    try:
        url = json.loads(found.stdout)["result"]["pkgs"][0]["url"]
    except (ValueError, LookupError):
        raise BrikiError(
            f"{_MADGRAPH}: not found on conda-forge ({found.stderr.strip()[-300:]}). "
            "Check the network, or name your own MadGraph under 'tools'."
        ) from None
    _conda("install", prefix, url)
    file, old, new = MADSPIN_FIX
    reader = prefix / "MG5_aMC" / file
    with replacing(reader) as draft:  # a new file, since the old one is linked to micromamba's cache
        draft.write_bytes(reader.read_bytes().replace(old.encode(), new.encode()))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def _installed(name: str, packages: tuple[str, ...], install: Callable[[Path], None]) -> Path:
    """An environment cannot be moved once made, so a marker tells that it is whole."""
    prefix = tools_folder() / f"{name.lower()}-{_digest(packages)}"
    marker = prefix / ".installed"
    if not marker.exists():
        _micromamba()
        with owning(prefix.parent, wait=True), progress_bar(f"Installing {name} in {prefix.parent}", 1):
            if not marker.exists():  # another worker may have been first
                shutil.rmtree(prefix, ignore_errors=True)
                install(prefix)
                marker.touch()
    return prefix


def prepare_tools(madgraph: Path | None, delphes: Path | None, pythia: Path | None) -> Tools:
    """Install the programs that are not given, and build the program that joins Pythia to Delphes."""
    search_path = []
    if madgraph is None:
        prefix = _installed("MadGraph", (*_FORTRAN, _MADGRAPH, *MADSPIN_FIX), _install_madgraph)
        madgraph = prefix / "MG5_aMC"
        search_path.append(prefix / "bin")
    delphes = delphes or _installed("Delphes", _DELPHES, _install_delphes)
    pythia = pythia or delphes
    sources = [path.read_bytes() for path in sorted((DATA / "shower").iterdir())]
    shower = tools_folder() / f"shower-{_digest(sources, str(delphes), str(pythia))}"
    tools = Tools(madgraph, delphes, pythia, shower, tuple(search_path))
    if not shower.exists():
        with owning(shower.parent, wait=True), progress_bar("Joining Pythia to Delphes", 1), replacing(shower) as draft:
            # The compiler that built ROOT must come before MadGraph's.
            builder = Tools(madgraph, delphes, pythia, shower, (delphes / "bin",))
            command = ["sh", "-c", _COMPILE, "sh", *map(str, (delphes, pythia, DATA / "shower/main.cpp", draft))]
            run_program("g++", command, shower.parent, shower.parent / "install.log", builder.environment())
    return tools
