"""Runs each named case in a fork, and prints the GPU options that reached TensorFlow's C++ side.

Only Python's listing of devices is faked.
"""

import os
import runpy
import sys
import traceback

import tensorflow as tf
from tensorflow.python.client import device_lib, session
from tensorflow.python.eager import context
from tensorflow.python.training import server_lib

v1, devices = tf.compat.v1, tf.config.experimental
COUNT = len(os.environ["TFGPU_GPUS"].split(","))
seen = []


def bindings(module, function):
    return next(value for value in vars(module).values() if type(value) is type(os) and function in vars(value))


def spy(module, function, read):
    owner = bindings(module, function)
    real = getattr(owner, function)

    def spying(*args, **kwargs):
        seen.append(read(*args, **kwargs))
        return real(*args, **kwargs)

    setattr(owner, function, spying)


listing = [b"/physical_device:CPU:0"] + [b"/physical_device:GPU:%d" % n for n in range(COUNT)]
bindings(context, "TF_ListPhysicalDevices").TF_ListPhysicalDevices = lambda: listing
spy(context, "TFE_ContextOptionsSetConfig", lambda _, data: v1.ConfigProto.FromString(data))
spy(session, "TF_NewSessionOptions", lambda target, config: config)
spy(server_lib, "TF_NewServer", lambda data: tf.train.ServerDef.FromString(data).default_session_config)
spy(
    device_lib, "list_devices", lambda data=None, session_config=None: session_config or v1.ConfigProto.FromString(data)
)


def gpus():
    return devices.list_physical_devices("GPU")


def eager():
    v1.enable_eager_execution()
    assert int(tf.constant(2) * 3) == 6


def growth(enable):
    for gpu in gpus():
        devices.set_memory_growth(gpu, enable)
    eager()


def visible(chosen):
    devices.set_visible_devices(chosen, "GPU")
    eager()


def logical(*sizes):
    v1.enable_eager_execution()
    devices.set_virtual_device_configuration(gpus()[0], [devices.VirtualDeviceConfiguration(size) for size in sizes])
    eager()


def with_session(kind=v1.Session, **options):
    config = v1.ConfigProto(gpu_options=options, allow_soft_placement=True) if options else None
    before = str(config)
    with tf.Graph().as_default():
        assert kind("", None, config).run(tf.constant(2) * 3) == 6
    assert str(config) == before and (config is None or seen[-1].allow_soft_placement)


def server_def():
    cluster = tf.train.ClusterSpec({"local": ["localhost:0"]}).as_cluster_def()
    tf.distribute.Server(tf.train.ServerDef(cluster=cluster, job_name="local", protocol="grpc"), start=False)


def picked_in_code():
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[-1]
    with_session()


def async_allocator():
    with_session(experimental={"use_cuda_malloc_async": True})


def as_the_file():
    eager()
    with open(os.environ["TFGPU_CONFIG_PROTO"], "rb") as file:
        written = v1.ConfigProto.FromString(file.read())
    assert describe(seen[-1]) == describe(written)
    assert seen[-1].gpu_options.visible_device_list == written.gpu_options.visible_device_list


CASES = {
    "eager": as_the_file,
    "keras": lambda: runpy.run_path(os.path.join(os.path.dirname(__file__), "train.py")),
    "growth_on": lambda: growth(True),
    "growth_off": lambda: growth(False),
    "one_visible": lambda: visible(gpus()[1:]),
    "none_visible": lambda: visible([]),
    "small_logical": lambda: logical(1000, 2000),
    "oversized_logical": lambda: logical(60000, 20000),
    "session": with_session,
    "session_own": lambda: with_session(visible_device_list="1"),
    "session_larger": lambda: with_session(per_process_gpu_memory_fraction=0.9),
    "session_smaller": lambda: with_session(per_process_gpu_memory_fraction=0.125),
    "interactive": lambda: with_session(v1.InteractiveSession),
    "server": lambda: tf.distribute.Server.create_local_server(start=False),
    "server_def": server_def,
    "list_local_devices": device_lib.list_local_devices,
    "async_allocator": async_allocator,
    "picked_in_code": picked_in_code,
}


def describe(config):
    if config.device_count.get("GPU") == 0:
        return "no GPU"
    options = config.gpu_options
    sizes = [[int(size) for size in device.memory_limit_mb] for device in options.experimental.virtual_devices]
    words = [f"{options.per_process_gpu_memory_fraction:g}", "growth" * options.allow_growth, str(sizes or "")]
    return " ".join(word for word in words if word)


for name in sys.argv[1:]:
    if os.fork() == 0:
        try:
            CASES[name]()
            print(name + ":", " or ".join(sorted({describe(config) for config in seen})), flush=True)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.wait()
