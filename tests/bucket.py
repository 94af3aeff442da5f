"""A Cloud Storage emulator for the real clients, behind a proxy that can fail and delay their requests.

python -m tests.bucket [--failing 0.1] [--delay 0.03] [--folder DIR]     # prints the variables to export
"""

import argparse
import http.client
import json
import logging
import random
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

NAME = "bucket"
HANG_UP = 0
PASSING = (429, 500, 503, HANG_UP)
MESSAGES = {401: "Invalid Credentials", 403: "Access denied"}  # Cloud Storage's words, which clients look for.


# With these, no client looks for credentials or talks to anything but its endpoint.
OFFLINE = {
    "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
    "GOOGLE_APPLICATION_CREDENTIALS": "/dev/null/none",
    "FSSPEC_GCS_TOKEN": "anon",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "NO_GCE_CHECK": "true",
}
ENDPOINTS = ("STORAGE_EMULATOR_HOST", "CLOUD_STORAGE_EMULATOR_ENDPOINT", "TENSORSTORE_GCS_HTTP_URL")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class _Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        bucket, body = self.server.bucket, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket.requests.append((self.command, self.path))
        time.sleep(bucket.delay)
        if (status := bucket.fault(self.command, self.path)) is not None:
            return self.fail(status)
        headers = {name.lower(): value for name, value in self.headers.items()}
        if self.command == "GET" and "alt=media" in self.path:
            return self.answer(*bucket.download(self.path, headers))
        self.answer(*bucket.ask_emulator(self.command, self.path, body, headers))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def fail(self, status):
        self.server.bucket.failures += 1
        if status == HANG_UP:
            self.close_connection = True
            return
        content = json.dumps({"error": {"code": status, "message": MESSAGES.get(status, "Try again")}}).encode()
        self.answer(status, [("Content-Type", "application/json"), ("Content-Length", len(content))], content)

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        with suppress(ConnectionError):  # Clients get killed.
            super().handle()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class Bucket:
    """gs://bucket. `fault` takes a request's method and path, and returns the status to fail it with, or None."""

    def __init__(self, folder=None):
        from gcp_storage_emulator.server import create_server

        self.heal()
        self._turn, self._port, self._stack = threading.RLock(), free_port(), ExitStack()
        logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
        emulator = create_server("127.0.0.1", self._port, folder is None, NAME, folder)
        self._stack.enter_context(emulator)
        # Deleted objects would be kept for a week, in memory.
        policy = json.dumps({"softDeletePolicy": {"retentionDurationSeconds": "0"}})
        self.ask_emulator("PATCH", f"/storage/v1/b/{NAME}", policy, {"Content-Type": "application/json"})
        proxy = self._stack.enter_context(_Server(("127.0.0.1", 0), _Proxy))
        proxy.bucket = self
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        self._stack.callback(proxy.shutdown)
        self.environment = OFFLINE | dict.fromkeys(ENDPOINTS, f"http://127.0.0.1:{proxy.server_port}")

    def ask_emulator(self, method, path, body=None, headers=None):
        """It serves one request at a time."""
        with self._turn, closing(http.client.HTTPConnection("127.0.0.1", self._port)) as emulator:
            emulator.request(method, path, body, headers or {})
            reply = emulator.getresponse()
            return reply.status, reply.getheaders(), reply.read()

    def download(self, path, headers):
        """Adds what Cloud Storage has and the emulator lacks: generations, the last N bytes, and 416 past the end."""
        with self._turn:
            status, _, description = self.ask_emulator(
                "GET", path.replace("alt=media", "alt=json").replace("/download", "", 1)
            )
            if status != 200:
                return self.ask_emulator("GET", path, None, headers)
            size, generation = (int(json.loads(description)[key]) for key in ("size", "generation"))
            query = dict(parse_qsl(urlsplit(path).query))
            if int(query.get("ifGenerationMatch", generation)) != generation:
                return 412, [("Content-Length", 0)], b""
            if int(query.get("ifGenerationNotMatch", -1)) == generation:
                return 304, [("Content-Length", 0)], b""
            if headers.get("range", "").startswith("bytes=-"):
                headers["range"] = f"bytes={max(size + int(headers['range'].removeprefix('bytes=')), 0)}-"
            elif "range" in headers and int(headers["range"].removeprefix("bytes=").partition("-")[0]) >= size:
                return 416, [("Content-Range", f"bytes */{size}"), ("Content-Length", 0)], b""
            status, replied, content = self.ask_emulator("GET", path, None, headers)
            return status, [*replied, ("x-goog-generation", generation)], content

    def heal(self):
        self.fault, self.delay, self.requests, self.failures = lambda method, path: None, 0.0, [], 0

    def close(self):
        self._stack.close()


def at_random(share, statuses=PASSING):
    rng = random.Random(0)
    return lambda method, path: rng.choice(statuses) if rng.random() < share else None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--failing", type=float, default=0.0, help="the share of requests that fail")
    parser.add_argument("--delay", type=float, default=0.0, help="seconds added to each request")
    parser.add_argument("--folder", help="keeps the objects on disk")
    args = parser.parse_args()
    with closing(Bucket(args.folder)) as served:
        served.fault, served.delay = at_random(args.failing), args.delay
        print("export", *(f"{name}={value}" for name, value in served.environment.items()), flush=True)
        threading.Event().wait()
