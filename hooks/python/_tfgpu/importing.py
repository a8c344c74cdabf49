"""Limits a watched module once it has run. Merely finding it, as a version check does, changes nothing."""

import sys
from importlib.machinery import ModuleSpec
from typing import Any, Optional

from . import Watcher, frameworks, share, tensorflow


def find_spec(name: str, path: Any, target: Any) -> Optional[ModuleSpec]:
    finders: Any = sys.meta_path
    for finder in finders[finders.index(Watcher) + 1 :]:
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
        name = self.spec.name.rpartition(".")[2]
        if name == "cupy":
            with share.or_warn("CuPy"):
                frameworks.cupy()
        self.real.exec_module(module)
        if name in AFTER:
            framework, limit = AFTER[name]
            with share.or_warn(framework):
                limit(module)


AFTER = {
    "torch": ("PyTorch", frameworks.torch),
    "xla_client": ("JAX", frameworks.jax),
    "context": ("TensorFlow", tensorflow.context),
    "session": ("TensorFlow", tensorflow.session),
    "device_lib": ("TensorFlow", tensorflow.device_lib),
    "server_lib": ("TensorFlow", tensorflow.server_lib),
}
