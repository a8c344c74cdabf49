"""Has DockerSpawner start a server of the user argv[1] from the image argv[2], with the settings on standard input."""

import asyncio
import sys
from types import SimpleNamespace

from dockerspawner import DockerSpawner
from traitlets.config import Config


async def spawn(name, image):
    config = Config()
    exec(sys.stdin.read(), {"c": config})
    hub = SimpleNamespace(api_url="http://hub/api", base_url="/hub/", public_host="", url="http://hub/")
    user = SimpleNamespace(name=name, escaped_name=name, url=f"/user/{name}/")
    spawner = DockerSpawner(config=config, hub=hub, user=user, image=image, cmd=["sleep", "inf"], network_name="none")
    spawner.object_id = (await spawner.create_object())["Id"]
    await spawner.start_object()


asyncio.run(spawn(*sys.argv[1:]))
