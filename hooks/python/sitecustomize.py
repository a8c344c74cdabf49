# Every Python in the image compiles this at every start: it must stay tiny, and parse on Python 2.
import os
import sys

_here = __file__.rpartition("/")[0]
if sys.version_info >= (3, 6):
    # The package is both the finder that waits for a framework, and the way to the code that then runs.
    _package = sys.modules["_tfgpu"] = type(sys)("_tfgpu")
    vars(_package).update(
        __path__=[_here + "/_tfgpu"],
        find_spec=lambda name, path=None, target=None: (
            __import__("_tfgpu.importing").importing.find_spec(name, path, target)
            if name in ("torch", "cupy", "jaxlib.xla_client", "pynvml", "deepspeed.launcher.runner")
            or name[:10] == "tensorflow"
            else None
        ),
    )
    sys.meta_path.insert(0, _package)
    if "TFGPU_VISIBLE_DEVICES" in os.environ:
        __import__("_tfgpu.numbering").numbering.start()

# Python runs only the first sitecustomize that it finds. Step aside, and run the image's own.
sys.path.remove(_here)
_own = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _own)
