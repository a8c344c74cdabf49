"""Clamps a copy of TensorFlow's config wherever it leaves Python.

Setting logical devices, or seeding the context's config, would make the user's own tf.config calls raise.
"""

import functools
import inspect
import os
import sys
from typing import Any, Sequence

from . import share

MIB = 1 << 20


def _warn_of_allocator(options: Any) -> None:
    allocator = os.environ.get("TF_GPU_ALLOCATOR")
    if allocator in ("cuda_malloc_async", "cuda_malloc", "memory_guard"):
        share.warn_of_allocator("TensorFlow", f"TF_GPU_ALLOCATOR={allocator}")
    elif getattr(options.experimental, "use_cuda_malloc_async", False):
        share.warn_of_allocator("TensorFlow", "use_cuda_malloc_async")


def _needs_bytes(limits: Sequence[share.Limit], own_fraction: float) -> bool:
    # Under a cap the fraction is near 1, which would be the whole GPU if the cap were lost.
    if share.is_capped():
        return True
    # One fraction serves all GPUs, so it cannot limit unlike ones.
    return not own_fraction and len({limit.fraction for limit in limits}) > 1


def _clamp(config: Any) -> None:
    options = config.gpu_options
    count = config.device_count.get("GPU", sys.maxsize)
    if count == 0:
        return
    listed = [int(ordinal) for ordinal in options.visible_device_list.split(",") if ordinal.strip()]
    limits = [share.limit_of(ordinal) for ordinal in listed or range(share.count())]
    devices = options.experimental.virtual_devices
    options.allow_growth = options.allow_growth or share.allow_growth()
    _warn_of_allocator(options)

    own = options.per_process_gpu_memory_fraction
    # Logical devices take bytes, as in config.pb, but there must be exactly one list for each GPU.
    gpus_are_known = (bool(listed) or share.in_granted_order()) and count >= len(limits)
    if gpus_are_known and not devices and _needs_bytes(limits, own):
        for limit in limits:
            devices.add().memory_limit_mb.append(max(1, limit.in_bytes(own) // MIB))
    if not devices:
        ours = min(limit.fraction for limit in limits)
        options.per_process_gpu_memory_fraction = own if 0 < own < ours else ours
        return
    # A fraction beside logical devices is an error.
    options.per_process_gpu_memory_fraction = 0
    for at, device in enumerate(devices):
        budget = (limits[at] if at < len(limits) else share.tightest()).usable // MIB
        asked = sum(device.memory_limit_mb)
        if not device.memory_limit_mb:
            device.memory_limit_mb.append(budget)
        elif asked > budget:
            device.memory_limit_mb[:] = [max(1, size * budget // asked) for size in device.memory_limit_mb]


def _clamped(config: Any) -> Any:
    with share.or_warn("TensorFlow"):
        from tensorflow.core.protobuf import config_pb2

        copy = config_pb2.ConfigProto()
        if config is not None:
            if not isinstance(config, config_pb2.ConfigProto):
                return config  # TensorFlow's own error says it best.
            copy.CopyFrom(config)
        _clamp(copy)
        return copy
    return config


def _clamp_argument(owner: Any, function: str, argument: str, skip_none: bool = False) -> None:
    real = getattr(owner, function)
    position = list(inspect.signature(real).parameters).index(argument)

    @functools.wraps(real)
    def limited(*args: Any, **kwargs: Any) -> Any:
        given = args[position] if len(args) > position else kwargs.get(argument)
        if given is None and skip_none:
            return real(*args, **kwargs)
        if len(args) > position:
            return real(*args[:position], _clamped(given), *args[position + 1 :], **kwargs)
        return real(*args, **{**kwargs, argument: _clamped(given)})

    setattr(owner, function, limited)


def context(module: Any) -> None:
    real = module.Context.config
    module.Context.config = real.getter(lambda self: _clamped(real.fget(self)))


def session(module: Any) -> None:
    # With no config, a session takes the context's, with the user's tf.config calls in it.
    _clamp_argument(module.BaseSession, "__init__", "config", skip_none=True)


def device_lib(module: Any) -> None:
    _clamp_argument(module, "list_local_devices", "session_config")


def server_lib(module: Any) -> None:
    real = module._make_server_def

    @functools.wraps(real)
    def limited(*args: Any, **kwargs: Any) -> Any:
        # The result is a copy, and may have its config from a ServerDef rather than an argument.
        server = real(*args, **kwargs)
        server.default_session_config.CopyFrom(_clamped(server.default_session_config))
        return server

    module._make_server_def = limited
