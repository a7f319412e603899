"""The base of every block of settings that a user can write."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from briki.errors import nearest


class UnknownKeyError(ValueError):
    """A key that a block of settings does not have."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Settings(BaseModel):
    """A frozen, typed block of settings.

    An unknown key is answered with the nearest valid one. A nested block that is given in part keeps the
    rest of its default, and one left empty keeps all of it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        """Turn a short form of this block into a mapping."""
        return given

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        completed = dict(given)
        for key, value in given.items():
            if key not in cls.model_fields:
                raise UnknownKeyError(key, f"unknown key. {nearest(str(key), cls.model_fields)}")
            default = cls.model_fields[key].get_default(call_default_factory=True)
            if value in ("", None) and isinstance(default, Settings | dict):
                del completed[key]
            elif isinstance(default, Settings) and isinstance(part := default.spelled_out(value), dict):
                completed[key] = dict(default) | part
        return completed
