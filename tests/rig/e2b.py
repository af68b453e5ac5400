"""A fake E2B on loopback, for the unpatched SDK: the control API, and envd's process service in Connect's JSON.

The fake follows the source of the SDK 2.68. A sandbox is a folder, and runs real processes on this machine.
"""

import base64
import json
import os
import re
import secrets
import shlex
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

KEY = "e2b_" + "0123456789" * 4
MAX_REQUEST_BYTES = 1 << 20  # The vendor states no limit. This is a common proxy's limit.
MAX_LIFE_SECONDS = 3600
TEMPLATES = ("base", "no-python", "old")


class HttpError(Exception):
    """An error reply. The code is a number from the control API or envd's proxy, and a word from envd."""

    def __init__(self, status, message, code=None):
        self.status, self.body = status, {"code": code or status, "message": message}


class Program:
    """A process in a sandbox. As under envd, the process keeps running after its client disconnects."""

    def __init__(self, sandbox, request, seconds):
        spec = request["process"]
        self.process = subprocess.Popen(
            [spec["cmd"], *spec.get("args", [])],
            cwd=sandbox.home,
            env={"HOME": str(sandbox.home), "USER": "user", "PATH": os.defpath, **spec.get("envs", {})},
            stdin=subprocess.PIPE if request.get("stdin") else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.deadline = seconds and time.monotonic() + seconds
        self.events = Queue(8)
        self.is_cut = False
        self.thread = _thread(self._run)

    def feed(self, data):
        if not self.process.stdin or self.process.stdin.closed:
            raise HttpError(500, "stdin not enabled or closed", "internal")
        try:
            while data:
                data = data[self.process.stdin.write(data) :]
        except (OSError, ValueError):
            raise HttpError(500, "error writing to stdin: broken pipe", "internal") from None

    def _run(self):
        with self.process:
            for reader in [_thread(self._relay, name) for name in ("stdout", "stderr")]:
                reader.join()
            status = self.process.wait()
        self.events.put({"end": {"exitCode": max(status, -1), "exited": status >= 0, "status": f"status {status}"}})

    def _relay(self, name):
        while data := getattr(self.process, name).read(32 << 10):
            self.events.put({"data": {name: base64.b64encode(data).decode()}})


class Sandbox:
    def __init__(self, root, request):
        self.id, self.token = "i" + secrets.token_hex(10), secrets.token_hex(16)
        self.request, self.template = request, request["templateID"]
        self.state = "running"  # Or paused, killed or expired.
        self.ends_at = time.monotonic() + request.get("timeout", 300)
        self.programs = []
        self.home, tools, temp = (root / self.id / name for name in ("home", "bin", "tmp"))
        for folder in (self.home, tools, temp):
            folder.mkdir(parents=True)
        (tools / "python3").symlink_to(os.path.realpath(sys.executable))
        path = str(temp) if self.template == "no-python" else f"{tools}:{os.defpath}"
        (self.home / ".profile").write_text(f"export PATH={shlex.quote(path)} TMPDIR={shlex.quote(str(temp))}\n")

    @property
    def running(self):
        return [program for program in self.programs if program.thread.is_alive()]

    def describe(self):
        return {
            "sandboxID": self.id,
            "templateID": self.template,
            "clientID": "fake",
            "envdVersion": "0.4.0" if self.template == "old" else "0.6.4",
            "envdAccessToken": self.token,
        }

    def cut(self):
        """Break the streams, as a network failure would."""
        for program in self.running:
            program.is_cut = True
            program.events.put({"keepalive": {}})

    def pause(self):
        self.state = "paused"
        self.cut()

    def end(self, state="killed"):
        self.state = state
        for program in self.running:
            program.is_cut = True
            program.process.kill()


class FakeE2B(ThreadingHTTPServer):
    """The fake service. The variables in `env` point the SDK at it.

    `before` and `after` map the name of a request to a function, which runs once around the next such request.
    """

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        # The two URLs override the domain. The domain is set so that nothing can fall back to the vendor's.
        self.env = {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_DOMAIN": "localhost", "E2B_API_KEY": KEY}
        self.sandboxes, self.quota, self.before, self.after = [], 20, {}, {}
        self.tunnels = []  # The hosts of CONNECT requests, which are all refused.
        self.connections, self._by_idempotency_key = [], {}

    def __enter__(self):
        _thread(self.serve_forever, 0.02)
        return self

    def __exit__(self, *_):
        self.shutdown()
        for sandbox in self.sandboxes:
            sandbox.end()
            for program in sandbox.programs:
                program.thread.join(5)
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def service_actions(self):
        now = time.monotonic()
        for sandbox in self.sandboxes:
            if sandbox.state == "running" and now > sandbox.ends_at:
                sandbox.pause() if sandbox.request.get("autoPause") else sandbox.end("expired")
            for program in sandbox.running:
                if program.deadline and now > program.deadline:
                    program.process.kill()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            raise

    def set_env(self, monkeypatch):
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)

    def add(self, **request):
        """Add a sandbox, as if the user had created it."""
        self.sandboxes.append(Sandbox(self.root, {"templateID": "base", "allow_internet_access": False} | request))
        return self.sandboxes[-1]

    def create(self, request, idempotency_key):
        if idempotency_key and idempotency_key in self._by_idempotency_key:
            return self._by_idempotency_key[idempotency_key]
        if request["templateID"] not in TEMPLATES:
            raise HttpError(404, f"template '{request['templateID']}' not found")
        if sum(each.state == "running" for each in self.sandboxes) >= self.quota:
            raise HttpError(429, f"you have reached the maximum number of concurrent E2B sandboxes ({self.quota})")
        self._by_idempotency_key[idempotency_key] = sandbox = self.add(**{"allow_internet_access": None} | request)
        return sandbox

    def find(self, id, *states):
        return next((each for each in self.sandboxes if each.id == id and each.state in states), None)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    CONTROL = {
        "create": r"POST /v2/sandboxes()",
        "connect": r"POST /v2/sandboxes/([^/]+)/connect",
        "info": r"GET /sandboxes/([^/]+)",
        "pause": r"POST /sandboxes/([^/]+)/pause",
        "kill": r"DELETE /sandboxes/([^/]+)",
    }

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        self.send_error(403)

    def do_POST(self):
        body = b"".join(self._read_body())
        try:
            if len(body) > MAX_REQUEST_BYTES:
                raise HttpError(413, "request entity too large")
            (self._envd if "e2b-sandbox-id" in self.headers else self._control)(body)
        except HttpError as error:
            self._reply(error.status, error.body)

    do_GET = do_DELETE = do_POST

    def _read_body(self):
        if "transfer-encoding" not in self.headers:
            yield self.rfile.read(int(self.headers.get("content-length", 0)))
            return
        while size := int(self.rfile.readline() or "0", 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def _control(self, body):
        cloud, request, line = self.server, json.loads(body or "{}"), f"{self.command} {self.path}"
        [(name, id)] = [(name, it[1]) for name, route in self.CONTROL.items() if (it := re.fullmatch(route, line))]
        cloud.before.pop(name, list)()
        if self.headers["x-api-key"] != KEY:
            raise HttpError(401, f"Invalid API key {self.headers['x-api-key']}")  # Lets tests check the masking.
        if request.get("timeout", 0) > MAX_LIFE_SECONDS:
            raise HttpError(400, "Timeout cannot be greater than 1 hours")
        if name == "create":
            sandbox = cloud.create(request, self.headers["idempotency-key"])
            cloud.after.pop(name, list)()
            self._reply(201, sandbox.describe())
        elif not (sandbox := cloud.find(id, "running", "paused")):
            raise HttpError(404, f"sandbox {id} doesn't exist or you don't have access to it")
        elif name == "connect":
            sandbox.ends_at = max(sandbox.ends_at, time.monotonic() + request.get("timeout", 300))
            status, sandbox.state = 201 if sandbox.state == "paused" else 200, "running"
            self._reply(status, sandbox.describe())
        elif name == "info":
            detail = dict.fromkeys(["startedAt", "endAt"], "2026-01-01T00:00:00Z")
            detail |= {"expiresAt": None, "cpuCount": 2, "memoryMB": 512, "diskSizeMB": 1024, "state": sandbox.state}
            detail |= {"allowInternetAccess": sandbox.request["allow_internet_access"], "pausedRetentionSeconds": None}
            self._reply(200, sandbox.describe() | detail | {"network": sandbox.request.get("network", {})})
        else:
            sandbox.pause() if name == "pause" else sandbox.end()
            self._reply(204)

    def _envd(self, body):
        name = self.path.removeprefix("/process.Process/")
        self.server.before.pop(name, list)()
        if not (sandbox := self.server.find(self.headers["e2b-sandbox-id"], "running")):
            raise HttpError(502, "The sandbox was not found")
        if name == "/health":
            return self._reply(204)
        if self.headers["x-access-token"] != sandbox.token:
            raise HttpError(401, "unauthorized access, please provide a valid access token")
        if name == "Start":
            seconds = int(self.headers.get("connect-timeout-ms", 0)) / 1000
            sandbox.programs.append(program := Program(sandbox, json.loads(body[5:]), seconds))
            return self._stream(program)
        request = json.loads(body)
        pid = request["process"]["pid"]
        if not (program := next((each for each in sandbox.running if each.process.pid == pid), None)):
            raise HttpError(404, f"process with pid {pid} not found", "not_found")
        if name == "SendInput":
            program.feed(base64.b64decode(request["input"]["stdin"]))
        elif name == "CloseStdin":
            program.process.stdin.close()
        else:
            assert name == "SendSignal"
            program.process.send_signal(getattr(signal, request["signal"].removeprefix("SIGNAL_")))
        self.server.after.pop(name, list)()
        return self._reply(200, {})

    def _stream(self, program):
        self.close_connection, event = True, {"start": {"pid": program.process.pid}}
        with suppress(OSError):
            self.server.after.pop("Start", list)()
            self._head(200, {"content-type": "application/connect+json", "transfer-encoding": "chunked"})
            self._envelope(0, {"event": event})
            while "end" not in event and not program.is_cut:
                event = program.events.get()
                if not program.is_cut:
                    self._envelope(0, {"event": event})
            if not program.is_cut:
                self._envelope(2, {})
                self.wfile.write(b"0\r\n\r\n")
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        while "end" not in event:
            event = program.events.get()

    def _envelope(self, flags, message):
        data = json.dumps(message).encode()
        self.wfile.write(b"%x\r\n%b%b\r\n" % (len(data) + 5, struct.pack(">BI", flags, len(data)), data))

    def _reply(self, status, message=None):
        data = b"" if message is None else json.dumps(message).encode()
        self._head(status, {"content-type": "application/json", "content-length": len(data)})
        self.wfile.write(data)

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in (headers | ({"connection": "close"} if self.close_connection else {})).items():
            self.send_header(name, str(value))
        self.end_headers()


def _thread(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
