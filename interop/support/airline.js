// An airline on the SDK's own server, which knows nothing of any gateway.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { AgentCard, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";

/** Starts the server. It notes in "heard" what it is told, and awaits "midway" before each answer. */
export async function startAirline() {
  const app = express();
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  const airline = { card: `${url}/.well-known/agent-card.json`, heard: [], midway: async () => {}, close: () => server.close().closeAllConnections() };

  async function execute({ taskId, contextId, task, userMessage }, bus) {
    const said = Message.toJSON(userMessage).parts[0].text;
    const report = (state, text) => {
      const message = text && { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] };
      bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status: { state, message } })));
    };
    airline.heard.push(said);
    const working = Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } });
    bus.publish(AgentEvent.task({ ...working, history: task?.history ?? [userMessage] }));
    await airline.midway();
    if (task) {
      const artifact = { artifactId: "confirmation", parts: [{ text: `You are booked on ${said}.` }] };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact, lastChunk: true })));
      report("TASK_STATE_COMPLETED");
    } else {
      report("TASK_STATE_INPUT_REQUIRED", "Which flight: UA42 or UA57?");
    }
    bus.finished();
  }

  const card = AgentCard.fromJSON({
    name: "Airline",
    description: "Books seats on our flights.",
    version: "1.0.0",
    supportedInterfaces: [{ url: `${url}/a2a`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
    capabilities: { streaming: true },
    defaultInputModes: ["text/plain"],
    defaultOutputModes: ["text/plain"],
    skills: [{ id: "book_flight", name: "Book a flight", description: "Books one seat.", tags: ["travel"] }],
  });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), { execute, cancelTask: async () => {} });
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/a2a", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
  return airline;
}
