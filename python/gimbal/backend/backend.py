from typing import Any

from .._options import SessionOptions
from .._providers import CPU, SUFFIX, get_available_providers
from .._session import InferenceSession
from .backend_rep import OnnxRuntimeBackendRep, with_settings

_PROVIDERS = {"CPU": CPU, "CUDA": "CUDA" + SUFFIX, "GPU": "CUDA" + SUFFIX}


class OnnxRuntimeBackend:
    """A device is "CPU", which is the default, or "CUDA", with ":1" and so on for later ones."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        provider = _PROVIDERS.get(device.partition(":")[0])
        return provider == CPU or provider in get_available_providers()

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = None, **keywords: Any) -> bool:
        """Asks only about the device. `prepare` names whatever the model needs and Gimbal lacks."""
        return cls.supports_device(device or "CPU")

    @classmethod
    def prepare(
        cls, model: Any, device: str | None = None, **keywords: Any
    ) -> OnnxRuntimeBackendRep:
        """Takes a path, bytes, a ModelProto or a session. Keywords set SessionOptions."""
        if isinstance(model, OnnxRuntimeBackendRep):
            return model
        if isinstance(model, InferenceSession):
            return OnnxRuntimeBackendRep(model)
        if not cls.is_compatible(model, device):
            raise RuntimeError(f"the device {device!r} cannot be used here")
        kind, _, number = (device or "CPU").partition(":")
        provider = _PROVIDERS[kind], {"device_id": number} if number and kind != "CPU" else {}
        source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        options = with_settings(SessionOptions(), keywords)
        return OnnxRuntimeBackendRep(InferenceSession(source, options, [provider]))

    @classmethod
    def run_model(
        cls, model: Any, inputs: Any, device: str | None = None, **keywords: Any
    ) -> list[Any]:
        return cls.prepare(model, device, **keywords).run(inputs, **keywords)

    @classmethod
    def run_node(cls, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError("put the node into a model, and use run_model")
