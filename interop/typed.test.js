// The SDK sends and gets the readable form. The agent is the typed example's airline in Python, behind the bridge.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, describe, test } from "node:test";
import { Task } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } from "a2a-sdk-0.3/client";

import { bindings, Caller } from "./support/caller.js";
import { collect, fieldsOf, readable, say, withFields } from "./support/messages.js";
import { example, Processes } from "./support/processes.js";

const processes = new Processes();
let assistant;

before(async () => {
  const card = await processes.server("python3", example("typed/airline.py"));
  await processes.until(async () => (await fetch(`${card}/.well-known/agent-card.json`)).ok);
  const hub = await processes.init("hub", "assistant=9001", example("typed/travel.yaml"));
  hub.settings.agents.push({ name: "airline", id: 9002, upstream: { card } });
  hub.agent("assistant").grants.push("uai:send:airline");
  hub.settings.public_grpc = hub.settings.listen.grpc; // for a name, even localhost, grpc-js would send a DNS query
  await processes.serve(hub);
  assistant = new Caller(hub.settings.public_url, hub.profile("assistant"));
  await processes.until(async () => (await assistant.discover({ skill: "book_flight", online: true })).length === 1);
});

after(async () => {
  await assistant?.close();
  await processes.stopAll();
});

const wanted = { seats: 2, cabin: "business" };
const booked = { booking: "UA42-B2", total: 960 };
const refusal = /Give "seats" an integer from 1 to 9, not 12\./;

for (const binding of bindings) {
  describe(`fields over ${binding}`, () => {
    let airline;
    before(async () => {
      airline = await assistant.client("airline", binding);
    });

    test("are sent, and come back in a task and in a stream", async () => {
      assert.deepEqual(fieldsOf(Task.toJSON(await airline.sendMessage(say(withFields(wanted)))).status.message), booked);
      const events = await collect(airline.sendMessageStream(say(withFields(wanted))));
      assert.deepEqual(fieldsOf(events.at(-1).statusUpdate.status.message), booked);
    });

    test("are sent as text, with the media type that the card gives the skill", async () => {
      const mediaType = (await airline.getAgentCard()).capabilities.extensions[0].params.schemas[0].mediaType;
      const task = await airline.sendMessage(say([{ mediaType, text: JSON.stringify({ fields: wanted }) }]));
      assert.deepEqual(fieldsOf(Task.toJSON(task).status.message), booked);
    });

    test("are refused with a sentence", async () => {
      await assert.rejects(airline.sendMessage(say(withFields({ seats: 12 }))), refusal);
    });
  });
}

test("fields in version 0.3 have their media type in metadata", async () => {
  const authorization = await assistant.bearer();
  const fetchImpl = (url, init) => assistant.fetch(url, { ...init, headers: { ...init?.headers, authorization } });
  const airline = await new ClientFactory({
    cardResolver: new DefaultAgentCardResolver({ fetchImpl }),
    transports: [new JsonRpcTransportFactory({ fetchImpl })],
  }).createFromUrl(assistant.cardUrl("airline"), "");
  const book = (fields) => {
    const parts = [{ kind: "data", data: { fields }, metadata: { mimeType: readable } }];
    return airline.sendMessage({ message: { kind: "message", messageId: randomUUID(), role: "user", parts } });
  };

  const [{ data, metadata }] = (await book(wanted)).status.message.parts;
  assert.deepEqual([data.fields, metadata], [booked, { mimeType: readable }]);
  await assert.rejects(book({ seats: 12 }), refusal);
});
