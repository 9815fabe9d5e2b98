// A gateway with one A2A server behind its bridge.
import { after, before } from "node:test";
import { fileURLToPath } from "node:url";
import { Task } from "@a2a-js/sdk";

import { Caller } from "../support/caller.js";
import { say } from "../support/messages.js";
import { example, Processes } from "../support/processes.js";

/**
 * Runs a script of this folder as the agent "upstream", for the tests of one file. The script prints
 * the URL of its card, which is all that the gateway is told. The result has the Caller "assistant".
 * The same server is also the agent "typed", whose settings give its skill the fields of the typed example.
 */
export function useBridge(interpreter, script) {
  const processes = new Processes();
  const bridge = {};

  before(async () => {
    const card = await processes.script(interpreter, fileURLToPath(new URL(script, import.meta.url)));
    const hub = await processes.init("hub", "assistant=9001", example("typed/travel.yaml"));
    hub.settings.agents.push({ name: "upstream", id: 9002, upstream: { card } });
    const skills = [{ id: "book_flight", relations: [510, 512], required: [510], gives: [520] }];
    hub.settings.agents.push({ name: "typed", id: 9003, upstream: { card }, skills });
    hub.agent("assistant").grants.push("uai:send:upstream", "uai:send:typed");
    hub.settings.public_grpc = hub.settings.listen.grpc; // for a name, even localhost, grpc-js would send a DNS query
    await processes.serve(hub);
    bridge.assistant = new Caller(hub.settings.public_url, hub.profile("assistant"));
    await processes.until(async () => (await bridge.assistant.discover({ online: true })).length === 2);
  });

  after(async () => {
    await bridge.assistant?.close();
    await processes.stopAll();
  });
  return bridge;
}

/** Sends what say() builds, waits until the task ends or asks, and returns the task as JSON. */
export const send = async (client, content, options) => Task.toJSON(await client.sendMessage(say(content, options)));

/** Returns the options with which a message opens a new task in the conversation of an earlier one. */
export const following = ({ contextId }) => ({ task: { contextId } });

/** Joins the text parts of a message or an artifact. */
export const textOf = (holder) => (holder?.parts ?? []).map((part) => part.text ?? "").join("");

/** Returns the text of each of a task's artifacts that has any. */
export const textsOf = (task) => (task.artifacts ?? []).map(textOf).filter(Boolean);
