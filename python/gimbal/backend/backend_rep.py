from collections.abc import Mapping
from typing import Any

from .._options import RunOptions
from .._session import InferenceSession


class OnnxRuntimeBackendRep:
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **keywords: Any) -> list[Any]:
        """Takes a list in the order of the inputs, a dict, or the value of the only input."""
        names = [port.name for port in self._session.get_inputs()]
        if not isinstance(inputs, Mapping) or not inputs.keys() & set(names):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(names):
                raise RuntimeError(f"the model has the inputs {names}, but got {len(given)}")
            inputs = dict(zip(names, given, strict=True))
        return self._session.run(None, inputs, with_settings(RunOptions(), keywords))


def with_settings(options: Any, keywords: Mapping[str, Any]) -> Any:
    """Sets the members that are named. Other keywords are for other backends, and are left."""
    for name, value in keywords.items():
        if name in ("optimized_model_filepath", "enable_profiling", "profile_file_prefix"):
            raise RuntimeError(f"{name} writes a file; make the InferenceSession yourself for that")
        if hasattr(options, name) and not name.startswith("_"):
            setattr(options, name, value)
    return options
