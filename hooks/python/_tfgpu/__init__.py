"""Waits for a framework's import. It is compiled at every start, so it is short and imports nothing."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WATCHED = {"torch", "cupy", "jaxlib.xla_client"} | {
    root + ".python." + name
    for root in ("tensorflow", "tensorflow_core")
    for name in ("eager.context", "client.session", "client.device_lib", "training.server_lib")
}


class Watcher:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in WATCHED:
            return None
        from .importing import find_spec

        return find_spec(name, path, target)


sys.meta_path.insert(0, Watcher)
