"""Adapts a watched module once it has run. Merely finding it, as a version check does, changes nothing."""

import os
import sys
from importlib.machinery import ModuleSpec
from typing import Any, Callable, Dict, Optional, Tuple

from . import frameworks, numbering, pytorch, share, tensorflow

# By module: the framework's name, and what limits it once the module has run.
LIMITS: Dict[str, Tuple[str, Callable[[Any], None]]] = {
    "cupy": ("CuPy", frameworks.cupy),
    "torch": ("PyTorch", pytorch.limit),
    "jaxlib.xla_client": ("JAX", frameworks.jax),
}
for root in ("tensorflow", "tensorflow_core"):
    LIMITS[root + ".python.eager.context"] = ("TensorFlow", tensorflow.context)
    LIMITS[root + ".python.client.session"] = ("TensorFlow", tensorflow.session)
    LIMITS[root + ".python.client.device_lib"] = ("TensorFlow", tensorflow.device_lib)
    LIMITS[root + ".python.training.server_lib"] = ("TensorFlow", tensorflow.server_lib)
if not share.has_limit():
    LIMITS.clear()
if isinstance(os.environ, numbering.Environ):
    LIMITS["pynvml"] = ("pynvml", numbering.pynvml)
    LIMITS["deepspeed.launcher.runner"] = ("DeepSpeed", numbering.deepspeed)


def find_spec(name: str, path: Any, target: Any) -> Optional[ModuleSpec]:
    if name not in LIMITS:
        return None
    finders: Any = sys.meta_path
    for finder in finders[finders.index(sys.modules["_tfgpu"]) + 1 :]:
        spec: Optional[ModuleSpec] = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
        if spec is not None:
            if hasattr(spec.loader, "exec_module"):
                spec.loader = Loader(spec)  # type: ignore[assignment]
            return spec
    return None


class Loader:
    def __init__(self, spec: ModuleSpec) -> None:
        self.spec = spec
        self.real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "real"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = self.spec.loader = self.real
        framework, limit = LIMITS[self.spec.name]
        if framework == "CuPy":
            with share.or_warn(framework):
                frameworks.before_cupy()
        self.real.exec_module(module)
        with share.or_warn(framework):
            limit(module)
