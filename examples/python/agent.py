#!/usr/bin/env python3
"""An agent with no certificate, no token and no library.

It serves the skill "shout" as an A2A server behind its sidecar. For each task it finds
an agent with the skill "echo", and calls that through the sidecar.
"""

import argparse
import json
import signal
import threading
import urllib.error
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CARD_PATH = "/.well-known/agent-card.json"
MAX_REQUEST = 1 << 20

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # whatever http_proxy says


class Failure(Exception):
    """Why a task has failed, for its caller."""


def fetch(url, body=None):
    """Calls the sidecar, which adds the agent's certificate and token."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", "A2A-Version": "1.0"})
    try:
        with direct.open(request, timeout=60) as response:
            return json.load(response)
    except urllib.error.HTTPError as refusal:
        raise Failure(json.load(refusal)["error"]["message"]) from refusal
    except OSError as error:
        raise Failure(f"The agent's call through its sidecar got no answer: {error}") from error


def message(role, text):
    return {"messageId": str(uuid.uuid4()), "role": role, "parts": [{"text": text}]}


def text_of(holders):
    return " ".join(part["text"] for holder in holders for part in holder["parts"] if "text" in part)


def ask(sidecar, skill, text):
    """Has some agent with the skill work on a text, and returns the result."""
    agents = fetch(f"{sidecar}/agents?skill={skill}&online=true")["agents"]
    if not agents:
        raise Failure(f"Start an agent with the skill {skill}: none is online.")
    card = fetch(agents[0]["card_url"])  # its URLs point at the sidecar
    url = next(i["url"] for i in card["supportedInterfaces"] if i["protocolBinding"] == "HTTP+JSON")
    task = fetch(f"{url}/message:send", {"message": message("ROLE_USER", text), "metadata": {"skill": skill}})["task"]
    if task["status"]["state"] != "TASK_STATE_COMPLETED":
        raise Failure(f"The task of {card['name']} is in {task['status']['state']}.")
    return f"{card['name']} answers: {text_of(task.get('artifacts', []))}"


def shout(sidecar, text):
    """The skill. It returns a task that has ended."""
    task = {"id": str(uuid.uuid4()), "contextId": str(uuid.uuid4())}
    try:
        artifact = {"artifactId": "echo", "parts": [{"text": ask(sidecar, "echo", text.upper())}]}
        return task | {"status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact]}
    except Failure as failure:
        return task | {"status": {"state": "TASK_STATE_FAILED", "message": message("ROLE_AGENT", str(failure))}}


class Handler(BaseHTTPRequestHandler):
    """As much of A2A as a sidecar needs: a card, and SendMessage over JSON-RPC."""

    timeout = 10

    def do_GET(self):
        if self.path != CARD_PATH:
            return self.send_error(404)
        url = f"http://127.0.0.1:{self.server.server_port}/"
        self.reply({
            "name": "Shouter", "description": "Shouts a text and listens for the echo.", "version": "1.0.0",
            "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
            "capabilities": {}, "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "shout", "name": "Shout", "description": "Shouts a text.", "tags": ["example"]}],
        })

    def do_POST(self):
        if "Origin" in self.headers:  # a web page, which must not act through this agent
            return self.send_error(403)
        try:
            size = int(self.headers.get("Content-Length", 0))
            if not 0 <= size <= MAX_REQUEST:
                return self.send_error(413)
            call = json.loads(self.rfile.read(size))
            text = text_of([call["params"]["message"]]) if call["method"] == "SendMessage" else None
        except (ValueError, KeyError, TypeError):
            return self.send_error(400)
        if text is None:
            outcome = {"error": {"code": -32601, "message": "This agent has only SendMessage."}}
        else:
            outcome = {"result": {"task": shout(self.server.sidecar, text)}}
        self.reply({"jsonrpc": "2.0", "id": call.get("id")} | outcome)

    def reply(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, *_):
        pass  # the sidecar reads the card every two seconds


class Server(ThreadingHTTPServer):
    daemon_threads = False  # so that closing waits for the running tasks
    request_queue_size = 128  # the sidecar brings up to 64 tasks at once


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8081, help="to serve on, at 127.0.0.1")
    parser.add_argument("--sidecar", default="http://127.0.0.1:8080", help="the URL of the sidecar's --http")
    args = parser.parse_args()
    with Server(("127.0.0.1", args.port), Handler) as server:
        server.sidecar = args.sidecar.rstrip("/")
        for stop in signal.SIGINT, signal.SIGTERM:
            signal.signal(stop, lambda *_: threading.Thread(target=server.shutdown).start())
        server.serve_forever()


if __name__ == "__main__":
    main()
