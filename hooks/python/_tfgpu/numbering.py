"""Makes the numbers in CUDA_VISIBLE_DEVICES mean the job's own GPUs, as hooks/cap/common/numbering.rs does.

Every Python in a job imports this as it starts, so it imports nothing that is not loaded by then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, List

CHOICE = "CUDA_VISIBLE_DEVICES"
UUID_STARTS = ("GPU-", "MIG-")
UUIDS = [uuid for uuid in os.environ.get("TFGPU_GPUS", "").split(",") if uuid]
# What tfgpu called each GPU. The driver reads these rightly by itself.
SPELLINGS = os.environ.get("TFGPU_VISIBLE_DEVICES", "").split(",")[: len(UUIDS)]

_putenv = os.putenv


def _position_of(entry: str) -> int:
    """It is -1 for a GPU that is not the job's."""
    if entry.isdecimal() and int(entry) < len(UUIDS):
        return int(entry)
    if entry.isdecimal():
        return SPELLINGS.index(entry) if entry in SPELLINGS else -1
    return next((position for position, uuid in enumerate(UUIDS) if uuid.startswith(entry)), -1)


def positions(choice: str) -> "List[int]":
    """As in CUDA, the list ends before an entry such as -1."""
    # Work that has fallen back to the CPU goes on there.
    if not UUIDS or choice == "all":
        return list(range(len(UUIDS)))
    chosen: "List[int]" = []
    for entry in (entry.strip(" \t\r\n\"'") for entry in choice.split(",")):
        if not entry.startswith((*"0123456789", *UUID_STARTS)):
            break
        position = _position_of(entry)
        if position < 0 or position in chosen:
            raise ValueError(
                f"tfgpu: {CHOICE}={ascii(choice)[1:-1]} names a GPU that this job does not have: "
                f"it has {len(UUIDS)}, numbered from 0. Change the variable, or ask for more with --count"
            )
        chosen.append(position)
    return chosen


def _translate(choice: str) -> str:
    chosen = positions(choice)
    # Programs test for values such as -1, which hide every GPU as they are.
    if not chosen and choice.strip() in ("", "-1"):
        return choice
    return ",".join(SPELLINGS[position] for position in chosen)


class Environ(os._Environ):  # type: ignore[type-arg]
    """It shows the host's numbers, so that a child which is given a copy of it stays on the job's GPUs too."""

    def __setitem__(self, key: str, value: str) -> None:
        if key != CHOICE or not isinstance(value, str):
            return super().__setitem__(key, value)
        translated = _translate(value)
        # Some programs cannot read UUIDs, so in place of those they are shown what they have set.
        super().__setitem__(key, value if translated.startswith(UUID_STARTS) and value != "all" else translated)
        _putenv(key, translated)

    def __delitem__(self, key: str) -> None:
        super().__delitem__(key)
        if key == CHOICE:
            _putenv(CHOICE, _translate("all"))


def _translating_putenv(key: "Any", value: "Any") -> None:
    _putenv(key, _translate(value) if key == CHOICE and isinstance(value, str) else value)


def start() -> None:
    os.environ.__class__ = Environ
    os.putenv = _translating_putenv
    try:
        os.environ[CHOICE] = os.environ.get(CHOICE, "all")
    except ValueError as error:
        # Python would print an exception from here, and then run the program on someone else's GPU.
        sys.stderr.write(f"{error}\n")
        sys.stderr.flush()
        os._exit(2)


def pynvml(module: "Any") -> None:
    """Without tfgpu's library, NVML's first GPU is the host's."""
    by_index = module.nvmlDeviceGetHandleByIndex

    def own_first(index: "Any") -> "Any":
        if index in range(len(UUIDS)):
            return module.nvmlDeviceGetHandleByUUID(UUIDS[index].encode())
        return by_index(index)

    module.nvmlDeviceGetHandleByIndex = own_first


def deepspeed(_runner: "Any") -> None:
    """Its launcher cannot read UUIDs. The programs that it starts translate its numbers back."""
    choice = os.environ.get(CHOICE, "")
    if choice.startswith(UUID_STARTS):
        os.environ[CHOICE] = ",".join(map(str, positions(choice)))
