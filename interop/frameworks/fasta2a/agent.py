"""An agent on fasta2a, Pydantic's A2A server. It prints the URL of its card.

Its worker has a scripted model. No telemetry leaves it, since only OpenTelemetry's API is installed.
"""

import socket
import uuid
from contextlib import asynccontextmanager

import uvicorn
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.schema import Artifact, DataPart, Message, TaskIdParams, TaskSendParams, TextPart
from fasta2a.storage import InMemoryStorage

READABLE = "application/x-uai-1-readable+json"


def scripted_model(heard: list[str]) -> str:
    """Answers the last of a user's texts. It has no memory of its own."""
    if heard[-1] == "Break":
        raise RuntimeError("the model is overloaded")
    if heard[-1] == "Book":
        return "Which flight?"
    return "You said: " + ", ".join(heard)


class ModelWorker(Worker[list[Message]]):
    """Keeps each conversation under its context's ID. If it raises, fasta2a fails the task."""

    async def run_task(self, params: TaskSendParams) -> None:
        task, context = params["id"], params["context_id"]
        await self.storage.update_task(task, state="working")
        for part in params["message"]["parts"]:
            if part.get("metadata", {}).get("mimeType") == READABLE:
                return await self.book(task, **part["data"]["fields"])
        conversation = [*(await self.storage.load_context(context) or []), params["message"]]
        text = scripted_model(self.build_message_history(conversation))
        reply = Message(kind="message", message_id=str(uuid.uuid4()), role="agent", parts=[TextPart(kind="text", text=text)])
        await self.storage.update_context(context, [*conversation, reply])
        if text.endswith("?"):
            await self.storage.update_task(task, state="input-required", new_messages=[reply])
        else:
            await self.storage.update_task(task, state="completed", new_messages=[reply], new_artifacts=self.build_artifacts(text))

    async def book(self, task: str, seats: int) -> None:
        result = DataPart(kind="data", data={"fields": {"booking": f"UA42-{seats}"}}, metadata={"mimeType": READABLE})
        await self.storage.update_task(task, state="completed", new_artifacts=[Artifact(artifact_id=str(uuid.uuid4()), parts=[result])])

    async def cancel_task(self, params: TaskIdParams) -> None:
        await self.storage.update_task(params["id"], state="canceled")

    def build_message_history(self, history: list[Message]) -> list[str]:
        return [part["text"] for message in history if message["role"] == "user" for part in message["parts"]]

    def build_artifacts(self, result: str) -> list[Artifact]:
        return [Artifact(artifact_id=str(uuid.uuid4()), name="result", parts=[TextPart(kind="text", text=result)])]


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    storage, broker = InMemoryStorage(), InMemoryBroker()

    @asynccontextmanager
    async def lifespan(app: FastA2A):
        async with app.task_manager, ModelWorker(broker=broker, storage=storage).run():
            print(f"{url}/.well-known/agent-card.json", flush=True)
            yield

    app = FastA2A(storage=storage, broker=broker, url=url, lifespan=lifespan)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
