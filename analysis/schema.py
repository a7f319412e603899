"""The card's JSON schema for editors, made from the models that validate it.

briki reads every value as text until a setting gives it a type, and has short forms. The schema allows for both.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from briki.analysis.blocks import LimitSettings, NetworkSettings, WrittenCard
from briki.analysis.card import search_code
from briki.analysis.searches import BUILT_IN
from briki.document import Document
from briki.processors.search import Search
from briki.settings import Settings

Schema = dict[str, Any]

_NUMBER = r"\s*[-+]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*"
_TRUTHS = [
    case(word) for word in ("true", "false", "yes", "no", "on", "off") for case in (str.lower, str.title, str.upper)
]
_HELP = {
    "WrittenCard": {
        "search": f"{', '.join(BUILT_IN)}, or your own as FILE.py:CLASS.",
        "regions": "The regions to run. All of the search's by default.",
        "luminosity": "With a unit: 139 /fb, 3 ab^-1.",
        "samples": "Each process under a name of your choice.",
        "seed": "Of tag draws, and of the split into training, validation and test events.",
        "systematics": "Each source of error under a name of your choice. They enter the CLs fit.",
        "objects": "What counts as a lepton, a jet, a b jet and so on.",
        "cuts": "The search's thresholds. A bare energy is in GeV.",
        "networks": "Each network under its name, or none to cut and count.",
        "limits": "How limits are set.",
    },
    "Sample": {
        "files": "A path, a glob, a URL, or a list of these. Paths are relative to the card.",
        "cross_section": "With a unit: 11.7 fb, 1.17e-2 pb. After jet matching, and before forced decays.",
        "k_factor": "Multiplies the yield, but not the cross section that limits are quoted on.",
        "branching_fraction": "Of the decays that are forced in these files.",
        "filter_efficiency": "Of a filter or skim that these files went through.",
        "signal": "Marks a signal and gives its parameters, as in {mass: 400}. Equal ones add up to one hypothesis.",
        "regions": "Where the sample counts. Everywhere by default.",
    },
}


def _defaulted(model: type[Settings]) -> Iterator[type[Settings]]:
    """The blocks that have a whole default, and so may be given in part."""
    for field in model.model_fields.values():
        if isinstance(field.default, Settings):
            yield from (type(field.default), *_defaulted(type(field.default)))


def _short_forms(default: Settings) -> list[Schema]:
    """What stands for a whole block: one of its methods, or perhaps a number."""
    methods = get_args(method.annotation) if (method := type(default).model_fields.get("method")) else ()
    forms = [{"enum": list(methods)}] if methods and isinstance(default.spelled_out(methods[0]), dict) else []
    if isinstance(numbered := default.spelled_out("1"), dict) and numbered.get("method") != "1":
        forms.append({"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+$"})  # type: ignore[dict-item]
    return forms


def _or_text(number: Schema) -> Schema:
    return number | {"type": [number["type"], "string"], "pattern": f"^{_NUMBER}$"}


class _AsTyped(GenerateJsonSchema):
    """Schemas of what may be written, not of the values that it becomes."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def int_schema(self, schema: Any) -> Schema:
        return _or_text(super().int_schema(schema))

    def float_schema(self, schema: Any) -> Schema:
        return _or_text(super().float_schema(schema))

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def bool_schema(self, schema: Any) -> Schema:
        return {"anyOf": [{"type": "boolean"}, {"enum": [*_TRUTHS, 0, 1]}]}

    def function_before_schema(self, schema: Any) -> Schema:
        """A value that is prepared first may also be text, such as 5% or 30 GeV, and a list may be its one item."""
        inner = super().function_before_schema(schema)
        if "json_schema_input_schema" in schema or schema["schema"]["type"] in ("model", "model-fields"):
            return inner
        return {"anyOf": [inner, inner.get("items", {"type": "string"})]}

    def model_schema(self, schema: Any) -> Schema:
        found, model = super().model_schema(schema), schema["cls"]
        for key, field in model.model_fields.items():
            default, own = field.get_default(call_default_factory=True), found["properties"][key]
            if isinstance(default, Settings | dict):
                told = {"default": own.pop("default")} if own.get("default") else {}
                short = _short_forms(default) if isinstance(default, Settings) else []
                own = found["properties"][key] = {"anyOf": [own, *short, {"type": "null"}], **told}
            if words := _HELP.get(model.__name__, {}).get(key):
                own["description"] = words
        return found


def schema_for(search: type[Search] = Search, own: bool = True) -> Schema:
    """The schema of cards for a search. One's `own` search may gain keys, so others are allowed in its `cuts`."""
    network = NetworkSettings | None
    blocks: dict[str, Any] = {
        "objects": (search.Objects, Field(default_factory=dict)),
        "cuts": (search.Cuts, Field(default_factory=dict)),
        "limits": (LimitSettings, Field(default_factory=dict)),
        "networks": (dict[str, network] | Literal["none"], Field(default_factory=dict)),
        "search": (Annotated[str, Field(examples=list(BUILT_IN))], ...),
    }
    found = create_model("WrittenCard", __base__=WrittenCard, **blocks).model_json_schema(schema_generator=_AsTyped)
    partial = {model.__name__ for block in (search.Objects, search.Cuts) for model in _defaulted(block)}
    for definition in found["$defs"].values():
        if definition.get("title") in partial:
            definition.pop("required", None)
        if own and definition.get("title") == search.Cuts.__name__:
            definition["additionalProperties"] = True
    return {"$schema": _AsTyped.schema_dialect} | found | {"title": "briki card", "description": "A card for briki."}


def schema(card: str | Path | None = None) -> Schema:
    """The JSON schema of cards, with the `objects` and `cuts` of this `card`'s search. The card may be unfinished."""
    if card is None:
        return schema_for()
    document = Document(Path(card).expanduser())
    name = document.validate(str, document.content.get("search", ""), ["search"])
    return schema_for(search_code(document, name).load(), own=name not in BUILT_IN)
