// Builds the SDK's requests, and reads its answers as JSON.
import { randomUUID } from "node:crypto";
import { SendMessageRequest, StreamResponse, Task } from "@a2a-js/sdk";

/** Returns a request with a text, or with parts as JSON. It continues the task, if one is given. */
export function say(content, { task, ...request } = {}) {
  const parts = typeof content === "string" ? [{ text: content }] : content;
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts, taskId: task?.id, contextId: task?.contextId };
  return SendMessageRequest.fromJSON({ message, ...request });
}

export const readable = "application/x-uai-1-readable+json";

/** Returns the parts of a typed call. */
export const withFields = (fields) => [{ mediaType: readable, data: { fields } }];

/** Returns the fields of a message that is given as JSON. */
export const fieldsOf = (message) => message.parts.find((part) => part.mediaType === readable).data.fields;

export const askForFlight = () => say("Oslo to Rome", { metadata: { skill: "book_flight" } });

export const stateOf = (task) => Task.toJSON(task).status.state;

export async function eventsOf(stream) {
  const events = [];
  for await (const event of stream) events.push(event);
  return events;
}

export const collect = async (stream) => (await eventsOf(stream)).map(StreamResponse.toJSON);

/** Says in a word or two what an event is. */
export function outline({ task, statusUpdate, artifactUpdate }) {
  return task ? `task ${task.status.state}` : (statusUpdate?.status.state ?? artifactUpdate.artifact.name);
}

/** Returns the content of the airline's artifact for a task. */
export function confirmation(task, flight) {
  const reference = task.id.slice(0, 6).toUpperCase();
  return [{ flight, reference, booked_by: "assistant" }, `You are booked on ${flight}, under ${reference}.`];
}

export const contentOf = (artifact) => artifact.parts.map((part) => part.data ?? part.text);
