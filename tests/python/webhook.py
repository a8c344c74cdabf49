"""An admission webhook that answers every request with 429, as one that guards evictions does."""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        uid = review.pop("request")["uid"]
        review["response"] = {"uid": uid, "allowed": False, "status": {"code": 429}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(*sys.argv[1:])
server = HTTPServer(("127.0.0.1", 8443), Refusing)
server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
