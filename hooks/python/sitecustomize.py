# Every Python in the image runs this file first, so it also parses on Python 2.
import sys

if sys.version_info >= (3, 6):
    import _tfgpu  # noqa: F401

# Python runs only the first sitecustomize that it finds. Step aside, and run the image's own.
sys.path[:] = [entry for entry in sys.path if entry != __file__.rpartition("/")[0]]
_own = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _own)
