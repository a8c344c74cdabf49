"""Drives the Jupyter server at the address argv[1] as a browser would, and prints the host's leases at each step."""

import json
import os
import subprocess
import sys
import time
import urllib.request
import uuid

import websocket

ADDRESS = sys.argv[1]
USE_CUDA = f"import sys; sys.path.append({os.path.dirname(__file__)!r}); import gpus; print(*gpus.listed())"


def post(route, **body):
    request = urllib.request.Request(f"http://{ADDRESS}/api/{route}?token=test", json.dumps(body).encode())
    return json.load(urllib.request.urlopen(request))


def open_notebook(name):
    return post("sessions", path=name, name=name, type="notebook", kernel={"name": "python3"})["kernel"]["id"]


def run(kernel, code, awaited):
    """Returns what the cell shows, once that has the awaited text in it."""
    socket = websocket.create_connection(f"ws://{ADDRESS}/api/kernels/{kernel}/channels?token=test", timeout=60)
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "test", "version": "5.3"}
    content = {"code": code, "silent": False}
    socket.send(json.dumps({"header": header, "parent_header": {}, "metadata": {}, "content": content}))
    shown = ""
    while awaited not in shown:
        message = json.loads(socket.recv())
        shown += message["content"].get("text", "") if message["msg_type"] == "stream" else ""
    socket.close()
    return shown.strip()


def leases():
    status = json.loads(subprocess.check_output([os.environ["TFGPU"], "status", "--json"]))
    return [lease["name"] for lease in status["leases"]]


for _ in range(600):
    try:
        plots = open_notebook("plots.ipynb")
        break
    except OSError:
        time.sleep(0.1)
training = open_notebook("training.ipynb")
run(plots, "print(1 + 1)", "2")
print("at first", leases())
print("sees", run(training, USE_CUDA, "GPU-"), leases())
print(run(plots, f"import os; os.environ['TFGPU_REQUEST'] = 'count=2'; {USE_CUDA}", "NO GPU"))
post(f"kernels/{training}/restart")
print("after a restart", leases())
