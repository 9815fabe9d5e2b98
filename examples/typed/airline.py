"""An A2A server whose skill takes and gives typed fields. Run it as: python3 airline.py [PORT]"""

import json
import sys
import traceback
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

READABLE = "application/x-uai-1-readable+json"
PORT = int(sys.argv[1]) if len(sys.argv) > 1 else 9999

FIELDS = {"book_flight": {"relations": ["seats", "cabin"], "required": ["seats"], "gives": ["booking", "total"]}}


def book_flight(seats, cabin="economy"):
    # Call your model here. The gateway has checked seats and cabin, and will check the result.
    return {"booking": f"UA42-{cabin[0].upper()}{seats}", "total": seats * {"economy": 120, "business": 480}[cabin]}


CARD = {
    "name": "Airline",
    "description": "Books seats on our flight.",
    "version": "1.0.0",
    "supportedInterfaces": [{"url": f"http://127.0.0.1:{PORT}/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
    "capabilities": {"extensions": [{"uri": "urn:x-uai-1:skills", "params": FIELDS}]},
    "defaultInputModes": [READABLE],
    "defaultOutputModes": [READABLE],
    "skills": [{"id": "book_flight", "name": "Book a flight", "description": "Books seats.", "tags": ["travel"]}],
}


def answer(call):
    """Returns the result or the error for a JSON-RPC call."""
    if call["method"] != "SendMessage":  # GetTask or CancelTask, and this server keeps no tasks
        return {"error": {"code": -32001, "message": "There is no such task."}}
    # The gateway has checked only the part of this media type. Any other part can hold anything.
    part = next(part for part in call["params"]["message"]["parts"] if part.get("mediaType") == READABLE)
    result = {"mediaType": READABLE, "data": {"fields": book_flight(**part["data"]["fields"])}}
    return {"result": {"message": {"messageId": str(uuid.uuid4()), "role": "ROLE_AGENT", "parts": [result]}}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/.well-known/agent-card.json":
            return self.send_error(404)
        self.reply(CARD)

    def do_POST(self):
        if "Origin" in self.headers:  # a web page, which must not get around the gateway
            return self.send_error(403)
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            outcome = answer(call)
        except Exception as error:  # without a reply, the gateway could not tell whether the work was done
            traceback.print_exc()
            outcome = {"error": {"code": -32603, "message": repr(error)}}
        self.reply({"jsonrpc": "2.0", "id": call["id"]} | outcome)

    def reply(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass  # "gateway dev" logs each call


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # the gateway brings up to 64 tasks at once


Server(("127.0.0.1", PORT), Handler).serve_forever()
