"""Tasks' files on their way to a folder of the driver's, whether or not the workers can see it."""

import os
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from briki.errors import BrikiError

_TOKEN = ".token"


@dataclass(frozen=True)
class Delivery:
    """A folder, and the content of a file in it by which a worker knows that it sees the same one."""

    folder: Path
    token: str

    @classmethod
    def to(cls, folder: Path) -> "Delivery":
        """Create the folder."""
        delivery = cls(folder.absolute(), secrets.token_hex(16))
        delivery.receive({_TOKEN: delivery.token.encode()})
        return delivery

    def is_direct(self) -> bool:
        """Whether this process can write there itself."""
        try:
            return (self.folder / _TOKEN).read_text() == self.token and os.access(self.folder, os.W_OK)
        except OSError:
            return False

    def send(self, files: Mapping[str, bytes | Path]) -> dict[str, bytes]:
        """On a worker: deliver the files, or else return them for the driver to `receive`."""
        if self.is_direct():
            self.receive(files)
            return {}
        return {name: data.read_bytes() if isinstance(data, Path) else data for name, data in files.items()}

    def receive(self, files: Mapping[str, bytes | Path]) -> None:
        """Write the files in order, each whole or not at all, even if two workers ran the same task."""
        for name, data in files.items():
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise BrikiError(f"{self.folder}: a task returned a file outside it, {name}. Run the tasks again.")
            target = self.folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".{secrets.token_hex(8)}.draft")
            try:
                if isinstance(data, Path):
                    shutil.move(data, draft)
                else:
                    draft.write_bytes(data)
                draft.replace(target)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(target)) from None
            finally:
                draft.unlink(missing_ok=True)
