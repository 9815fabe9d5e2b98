// Has a model fill in a skill's fields, and correct them if they are refused. Run it as: node dist/caller.js [AGENT_URL]
import { randomUUID } from "node:crypto";
import { SendMessageRequest, TaskState } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";
import { RequestMalformedError } from "@a2a-js/sdk/errors";

import { type Booking, fieldsIn, READABLE } from "./fields.js";

const agent = process.argv[2] ?? "http://127.0.0.1:8080/agents/airline";
const skill = "book_flight";

type Schema = { properties: Record<string, { enum?: (string | null)[] }> };

/** Call your model here, with the schema for its structured output. This script errs until it is told the limit. */
async function model(conversation: string[], schema: Schema): Promise<object> {
  const cabin = schema.properties.cabin.enum?.find((choice) => choice && conversation[0].includes(choice));
  const limit = conversation.at(-1)?.match(/"seats" an integer from \d+ to (\d+)/);
  return { seats: limit ? Number(limit[1]) : 12, cabin };
}

async function fetchSchema(): Promise<Schema> {
  const response = await fetch(`${agent}/skills/${skill}/schema`);
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()) as Schema;
}

async function book(wish: string): Promise<Booking> {
  const client = await new ClientFactory().createFromUrl(`${agent}/`);
  const schema = await fetchSchema();
  const conversation = [wish];
  for (let attempt = 0; attempt < 3; attempt++) {
    const fields = await model(conversation, schema);
    console.log("asking:", JSON.stringify(fields));
    const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ mediaType: READABLE, data: { fields } }] };
    try {
      const task = await client.sendMessage(SendMessageRequest.fromJSON({ message, metadata: { skill } }));
      if ("status" in task && task.status?.state === TaskState.TASK_STATE_COMPLETED) return fieldsIn<Booking>(task.status.message);
      throw new Error(`The task did not complete: ${JSON.stringify(task)}`);
    } catch (error) {
      if (!(error instanceof RequestMalformedError)) throw error; // other fields would not help
      console.log("refused:", error.message);
      conversation.push(JSON.stringify(fields), error.message);
    }
  }
  throw new Error("The model found no fields that the gateway accepts.");
}

const { booking, total } = await book("Book business seats for as many of us twelve as you can.");
console.log(`booked: ${booking} for ${total} euros`);
