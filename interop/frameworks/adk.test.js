// Google's ADK behind the bridge, called with the stock JavaScript SDK.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { before, describe, test } from "node:test";
import { Task } from "@a2a-js/sdk";

import { bindings } from "../support/caller.js";
import { collect, fieldsOf, say, withFields } from "../support/messages.js";
import { following, send, textOf, textsOf, useBridge } from "./bridge.js";

const bridge = useBridge(process.execPath, "adk/agent.js");

/** Returns the parts with which ADK wants a task's request for confirmation answered. */
function decision(task, confirmed) {
  const { id, name } = task.status.message.parts[0].data;
  return [{ data: { id, name, response: { confirmed } }, metadata: { adk_type: "function_response" } }];
}

/** Returns each text that a stream's artifact events carry. One that ends its artifact is in brackets. */
function chunksOf(events) {
  const updates = events.flatMap((event) => event.artifactUpdate ?? []).filter(({ artifact }) => textOf(artifact));
  return updates.map(({ artifact, lastChunk }) => (lastChunk ? [textOf(artifact)] : textOf(artifact)));
}

for (const binding of bindings) {
  describe(`an ADK agent, called over ${binding}`, () => {
    let shop;
    before(async () => {
      shop = await bridge.assistant.client("upstream", binding);
    });

    test("streams its words, and then replaces them with the whole text", async () => {
      const events = await collect(shop.sendMessageStream(say("Hello")));
      assert.deepEqual(chunksOf(events), ["You ", "said: ", "Hello", ["You said: Hello"]]);
      assert.equal(events.at(-1).statusUpdate.status.state, "TASK_STATE_COMPLETED");
      assert.deepEqual(textsOf(Task.toJSON(await shop.getTask({ id: events[0].task.id }))), ["You said: Hello"]);
    });

    test("runs a tool once, after the caller has confirmed it", async () => {
      const order = randomUUID();
      const task = await send(shop, `Refund ${order}`);
      assert.equal(task.status.state, "TASK_STATE_INPUT_REQUIRED");
      const [{ data, metadata }] = task.status.message.parts;
      assert.equal(data.name, "adk_request_confirmation");
      assert.deepEqual(data.args.originalFunctionCall.args, { order, cents: 1250 });
      assert.deepEqual(metadata, { adk_type: "function_call", adk_is_long_running: true });

      const events = await collect(shop.sendMessageStream(say(decision(task, true), { task })));
      assert.equal(events.at(-1).statusUpdate.status.state, "TASK_STATE_COMPLETED");
      const receipt = `Done: 1250 cents paid for ${order}`;
      assert.deepEqual(chunksOf(events), ["Done: ", "1250 ", "cents ", "paid ", "for ", order, [receipt]]);
      assert.deepEqual(textsOf(Task.toJSON(await shop.getTask({ id: task.id }))), ["That needs your approval.", receipt]);
    });

    test("does not run a tool that the caller refuses", async () => {
      const task = await send(shop, `Refund ${randomUUID()}`);
      const ended = await send(shop, decision(task, false), { task });
      assert.equal(ended.status.state, "TASK_STATE_COMPLETED");
      assert.equal(textsOf(ended).at(-1), "Not done: This tool call is rejected.");
    });

    test("asks again if the caller answers in words", async () => {
      const order = randomUUID();
      const task = await send(shop, `Refund ${order}`);
      const again = await send(shop, "Yes", { task });
      assert.equal(again.status.state, "TASK_STATE_INPUT_REQUIRED");
      assert.match(textOf(again.status.message), /No input provided for function call/);
      assert.equal(textsOf(await send(shop, decision(again, true), { task })).at(-1), `Done: 1250 cents paid for ${order}`);
    });

    test("remembers the turns of a conversation, and no other's", async () => {
      const first = await send(shop, "one");
      assert.deepEqual(textsOf(await send(shop, "other")), ["You said: other"]);
      assert.deepEqual(textsOf(await send(shop, "two", following(first))), ["You said: one, two"]);
      assert.deepEqual(textsOf(await send(shop, "three", following(first))), ["You said: one, two, three"]);
    });

    test("fails its task with the reason when its model throws in mid-sentence", async () => {
      const events = await collect(shop.sendMessageStream(say("Break")));
      assert.deepEqual(chunksOf(events), ["Let me "]);
      const { status } = events.at(-1).statusUpdate;
      assert.equal(status.state, "TASK_STATE_FAILED");
      assert.match(textOf(status.message), /the model is overloaded/);
    });
  });
}

describe("an ADK agent with a typed skill", () => {
  const book = async (fields) => send(await bridge.assistant.client("typed", "JSONRPC"), withFields(fields));

  test("shows its model the fields as JSON text, and has that model's JSON taken as the result", async () => {
    const task = await book({ seats: 2 });
    assert.equal(task.status.state, "TASK_STATE_COMPLETED", textOf(task.status.message));
    assert.deepEqual(fieldsOf(task.status.message), { booking: "UA42-2" });
  });

  test("fails its task if its model answers in words", async () => {
    const task = await book({ seats: 2, cabin: "business" });
    assert.equal(task.status.state, "TASK_STATE_FAILED");
    assert.match(textOf(task.status.message), /Add the field "booking"/);
  });
});
