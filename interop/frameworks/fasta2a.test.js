// fasta2a behind the bridge, called with the stock JavaScript SDK. It neither streams nor blocks, so the bridge has to poll.
import assert from "node:assert/strict";
import { before, describe, test } from "node:test";

import { bindings } from "../support/caller.js";
import { collect, fieldsOf, say, withFields } from "../support/messages.js";
import { following, send, textOf, textsOf, useBridge } from "./bridge.js";

const bridge = useBridge(process.env.FASTA2A_PYTHON ?? "python3", "fasta2a/agent.py");

for (const binding of bindings) {
  describe(`a fasta2a agent, called over ${binding}`, () => {
    let agent;
    before(async () => {
      agent = await bridge.assistant.client("upstream", binding);
    });

    test("answers a call that waits", async () => {
      const task = await send(agent, "Hello");
      assert.equal(task.status.state, "TASK_STATE_COMPLETED");
      assert.deepEqual(textsOf(task), ["You said: Hello"]);
    });

    test("answers a stream", async () => {
      const events = await collect(agent.sendMessageStream(say("Hello")));
      assert.deepEqual(events.flatMap((event) => event.artifactUpdate?.artifact ?? []).map(textOf), ["You said: Hello"]);
      assert.equal(events.at(-1).statusUpdate.status.state, "TASK_STATE_COMPLETED");
    });

    test("remembers the turns of a conversation, and no other's", async () => {
      const first = await send(agent, "one");
      assert.deepEqual(textsOf(await send(agent, "other")), ["You said: other"]);
      assert.deepEqual(textsOf(await send(agent, "two", following(first))), ["You said: one, two"]);
      assert.deepEqual(textsOf(await send(agent, "three", following(first))), ["You said: one, two, three"]);
    });

    // fasta2a has the question only in the task's history, and opens a new task for the answer.
    test("asks a question, and takes the answer", async () => {
      const task = await send(agent, "Book");
      assert.equal(task.status.state, "TASK_STATE_INPUT_REQUIRED");
      assert.equal(textOf(task.status.message), "Which flight?");
      const ended = await send(agent, "UA42", { task });
      assert.equal(ended.status.state, "TASK_STATE_COMPLETED", textOf(ended.status.message));
      assert.deepEqual(textsOf(ended), ["You said: Book, UA42"]);
    });

    // fasta2a gives no reason, so the sentence is the gateway's.
    test("fails its task with a sentence when its model throws, and then goes on", async () => {
      const task = await send(agent, "Break");
      assert.equal(task.status.state, "TASK_STATE_FAILED");
      assert.match(textOf(task.status.message), /failed/);
      assert.deepEqual(textsOf(await send(agent, "Hello", following(task))), ["You said: Hello"]);
    });
  });
}

test("a fasta2a agent with a typed skill takes fields, and gives them in an artifact", async () => {
  const task = await send(await bridge.assistant.client("typed", "JSONRPC"), withFields({ seats: 2 }));
  assert.equal(task.status.state, "TASK_STATE_COMPLETED", textOf(task.status.message));
  assert.deepEqual(fieldsOf(task.status.message), { booking: "UA42-2" });
});
