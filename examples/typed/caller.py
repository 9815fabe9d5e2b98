"""Has a model fill in a skill's fields, and correct them if they are refused. Run it as: python3 caller.py [AGENT_URL]"""

import json
import re
import sys
import urllib.error
import urllib.request
import uuid

READABLE = "application/x-uai-1-readable+json"
AGENT = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8080/agents/airline"
SKILL = "book_flight"

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # whatever http_proxy says


def model(conversation, schema):
    """Call your model here, with the schema for its structured output. This script errs until it is told the limit."""
    cabin = next(choice for choice in schema["properties"]["cabin"]["enum"] if choice in conversation[0])
    limit = re.search(r'"seats" an integer from \d+ to (\d+)', conversation[-1])
    return {"seats": int(limit[1]) if limit else 12, "cabin": cabin}


def fetch(path, body=None):
    """Returns the gateway's answer, which has the key "error" if it is a refusal."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(AGENT + path, data, {"Content-Type": "application/json", "A2A-Version": "1.0"})
    try:
        with direct.open(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as refusal:
        if refusal.code != 400:  # other fields would not help
            sys.exit(f"{request.full_url}: {refusal.read().decode()}")
        return json.load(refusal)


def result_of(task):
    parts = task["status"].get("message", {}).get("parts", [])
    if task["status"]["state"] != "TASK_STATE_COMPLETED":
        sys.exit(f"The task is in {task['status']['state']}: " + " ".join(part.get("text", "") for part in parts))
    # The gateway has checked only the part of this media type. Any other part can hold anything.
    return next(part for part in parts if part.get("mediaType") == READABLE)["data"]["fields"]


def book(wish):
    schema = fetch(f"/skills/{SKILL}/schema")
    conversation = [wish]
    for _ in range(3):
        fields = model(conversation, schema)
        print("asking:", json.dumps(fields, separators=(",", ":")))
        part = {"mediaType": READABLE, "data": {"fields": fields}}
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [part]}
        answer = fetch("/rest/message:send", {"message": message, "metadata": {"skill": SKILL}})
        if "error" not in answer:
            return result_of(answer["task"])
        print("refused:", answer["error"]["message"])
        conversation += [json.dumps(fields), answer["error"]["message"]]
    sys.exit("The model found no fields that the gateway accepts.")


result = book("Book business seats for as many of us twelve as you can.")
print(f"booked: {result['booking']} for {result['total']} euros")
