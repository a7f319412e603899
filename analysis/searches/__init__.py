"""The built-in searches, written against the same interface as a user's."""

BUILT_IN = {
    "doubly-charged": (f"{__name__}.doubly_charged", "DoublyCharged"),
    "ttbar-resonance": (f"{__name__}.ttbar_resonance", "TtbarResonance"),
}
