"""A validating webhook with no TLS code. certkeel's front ends TLS for it:

certkeel run --service my-webhook --validating my-webhook --listen :8443 --forward 127.0.0.1:8080
"""

import json
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

CLOSING = threading.Event()


def review(request: dict[str, Any]) -> dict[str, Any]:
    """Denies a ConfigMap that has a `password` key."""
    data = (request.get("object") or {}).get("data") or {}
    response = {"uid": request["uid"], "allowed": "password" not in data}
    if not response["allowed"]:
        response["status"] = {"message": "a password belongs in a Secret"}
    return {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": response,
    }


class Handler(BaseHTTPRequestHandler):
    """Answers one connection's admission reviews."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        """Answers one review."""
        try:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(review(asked["request"])).encode()
        except (AttributeError, KeyError, TypeError, ValueError):
            self.send_error(400, "expected an AdmissionReview")
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if CLOSING.is_set():
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    """Serves until a second after SIGTERM, so that answers can end the open connections."""
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8080
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)

    def stop(*_: object) -> None:
        CLOSING.set()
        threading.Timer(1, server.shutdown).start()

    signal.signal(signal.SIGTERM, stop)
    server.serve_forever()


if __name__ == "__main__":
    main()
