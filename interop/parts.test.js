// What is sent to echo comes back unchanged.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { describe, test } from "node:test";
import { Task } from "@a2a-js/sdk";

import { bindings } from "./support/caller.js";
import { useHub } from "./support/hub.js";
import { gateway } from "./support/processes.js";
import { say } from "./support/messages.js";

const hub = useHub();

const request = `
sender: assistant
receiver: echo
act: request
claims:
  - {subject: 1300, relation: 510, object: {integer: 9007199254740993}, context: 7100}
`;

async function echoed(echo, parts) {
  const task = Task.toJSON(await echo.sendMessage(say(parts)));
  assert.equal(task.status.state, "TASK_STATE_COMPLETED");
  return task.artifacts.flatMap((artifact) => artifact.parts);
}

for (const binding of bindings) {
  describe(`parts over ${binding}`, () => {
    test("a file of 10 MiB", async () => {
      const echo = await hub.assistant.client("echo", binding);
      if (binding === "GRPC") hub.assistant.raiseGrpcLimit(echo, 16 << 20);
      const file = { filename: "noise.bin", mediaType: "application/octet-stream" };
      const sent = randomBytes(10 << 20).toString("base64");
      const [{ raw, ...described }, ...others] = await echoed(echo, [{ raw: sent, ...file }]);
      assert.deepEqual([described, others.length], [file, 0]);
      assert.ok(raw === sent, "the bytes differ"); // equal would print them all
    });

    test("data that is an array", async () => {
      const parts = [{ data: [1, -2.5, "three", null, true, [], { four: [4] }] }];
      assert.deepEqual(await echoed(await hub.assistant.client("echo", binding), parts), parts);
    });

    test("a UAI-1 message with an integer that a double cannot hold", async () => {
      const text = gateway(["compose", "--config", hub.config, "-"], request).trim();
      assert.match(text, /\b9007199254740993\b/);
      const parts = [{ text, mediaType: "application/x-uai-1+json" }];
      const answer = await echoed(await hub.assistant.client("echo", binding), parts);
      assert.deepEqual(answer, parts);
    });
  });
}
