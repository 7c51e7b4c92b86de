"""A server without the SDK, which starts quickly and does whatever FOLDER/script.json says.

`puppet.py FOLDER [PORT]`. A call's arguments say how it is answered. It speaks the protocol of
2025, which has sessions.
"""

import json
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

folder = Path(sys.argv[1])
script = json.loads((folder / "script.json").read_text())
session = str(os.getpid())


def note(line):
    with (folder / "journal").open("a") as journal:
        journal.write(f"{line}\n")


def wait_while(name):
    while (folder / name).exists():
        time.sleep(0.005)


def answer(method, params):
    if method == "initialize":
        (folder / f"greeted.{session}").touch()
        wait_while("slow")
        info = {"name": "puppet", "version": "1"}
        return {"result": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info}}
    if method == "tools/list":
        page = script["pages"][params.get("cursor", "first")]
        return page if "error" in page else {"result": page}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    args = params["arguments"]
    note(f"call {params['name']}")
    wait_while("busy")
    if args.get("die"):
        os._exit(1)
    seen = {"args": args, "cwd": str(Path.cwd()), "env": dict(os.environ)}
    return args.get("reply", {"result": {"content": [], "structuredContent": seen}})


def reply_to(message):
    body = answer(message["method"], message.get("params", {}))
    return json.dumps({"jsonrpc": "2.0", "id": message["id"]} | body).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send(self, status, body=b"", headers=()):
        self.send_response(status)
        usual = {"content-type": "application/json", "content-length": len(body)}
        for name, value in (usual | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send(405)

    do_DELETE = do_GET

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        args = message.get("params", {}).get("arguments", {})
        if self.path == "/moved":
            return self.send(307, headers={"location": "/mcp"})
        if self.path != script.get("path", "/mcp"):
            return self.send(404)
        if any(self.headers[name] != value for name, value in script.get("needs", {}).items()):
            return self.send(401)
        if self.headers["mcp-session-id"] not in (None, session):
            return self.send(script.get("forgotten", 404))
        if "id" not in message:
            return self.send(202)
        if "status" in args:
            note(f"status {args['status']}")
            return self.send(args["status"], headers=args.get("headers", {}))
        if args.get("resumable"):
            stream = {"content-type": "text/event-stream", "content-length": 999}
            self.send(200, b"id: 1\nretry: 20\ndata:\n\n", stream)
        named = {} if script.get("stateless") else {"mcp-session-id": session}
        return self.send(args.get("with_status", 200), reply_to(message), named)

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *args):
        pass  # A caller that hung up.


def serve_stdio():
    def respond(message):
        os.write(1, reply_to(message) + b"\n")

    for line in sys.stdin:
        if "id" in (message := json.loads(line)):
            threading.Thread(target=respond, args=[message], daemon=True).start()


if script.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
note(f"start {os.getpid()}")
if (folder / "broken").exists():
    sys.exit("the database is gone")
print(script.get("banner", ""), end="", flush=True)
if len(sys.argv) > 2:
    Server(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
serve_stdio()
if script.get("stubborn"):
    threading.Event().wait()
