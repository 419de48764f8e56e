"""Grove, a typed language for workflows that compiles to Temporal workers. Start with `load`."""

from importlib.util import find_spec

if find_spec("pydantic") is None:
    raise ModuleNotFoundError(
        "Grove needs its extra: pip install 'tt-persist[grove]'", name="pydantic"
    )

from tt_persist.grove._language.source import GroveError, Problem, SourceError
from tt_persist.grove._registry import Registry, load

__all__ = ["GroveError", "Problem", "Registry", "SourceError", "load"]
