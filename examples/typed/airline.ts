// A server on the stock A2A SDK whose skill takes and gives typed fields. Run it as: node dist/airline.js [PORT]
import { randomUUID } from "node:crypto";
import { AgentCard, Message } from "@a2a-js/sdk";
import { AgentEvent, type AgentExecutor, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";

import { type Booking, fieldsIn, type Flight, READABLE } from "./fields.js";

const port = Number(process.argv[2] ?? 9999);

const fields = { book_flight: { relations: ["seats", "cabin"], required: ["seats"], gives: ["booking", "total"] } };

async function bookFlight({ seats, cabin = "economy" }: Flight): Promise<Booking> {
  // Call your model here. The gateway has checked seats and cabin, and will check the result.
  return { booking: `UA42-${cabin[0].toUpperCase()}${seats}`, total: seats * { economy: 120, business: 480 }[cabin] };
}

const card = AgentCard.fromJSON({
  name: "Airline",
  description: "Books seats on our flight.",
  version: "1.0.0",
  supportedInterfaces: [{ url: `http://127.0.0.1:${port}/a2a`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  capabilities: { extensions: [{ uri: "urn:x-uai-1:skills", params: fields }] },
  defaultInputModes: [READABLE],
  defaultOutputModes: [READABLE],
  skills: [{ id: "book_flight", name: "Book a flight", description: "Books seats.", tags: ["travel"] }],
});

const executor: AgentExecutor = {
  async execute({ userMessage, contextId }, bus) {
    const result = { mediaType: READABLE, data: { fields: await bookFlight(fieldsIn<Flight>(userMessage)) } };
    bus.publish(AgentEvent.message(Message.fromJSON({ messageId: randomUUID(), contextId, role: "ROLE_AGENT", parts: [result] })));
    bus.finished();
  },
  async cancelTask() {}, // this server keeps no tasks
};

const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
express()
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use("/a2a", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(port, "127.0.0.1", (error) => {
    if (error) throw error;
  });
