// The four operations on webhooks, and what a webhook is posted.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import {
  DeleteTaskPushNotificationConfigRequest as Delete,
  GetTaskPushNotificationConfigRequest as Get,
  ListTaskPushNotificationConfigsRequest as List,
  TaskPushNotificationConfig as Config,
} from "@a2a-js/sdk";
import { TaskNotFoundError } from "@a2a-js/sdk/errors";

import { bindings } from "./support/caller.js";
import { useHub } from "./support/hub.js";
import { askForFlight, outline, say } from "./support/messages.js";
import { startReceiver } from "./support/receiver.js";

const hub = useHub();

async function taskWithWebhook(t, binding) {
  const { url, posts } = await startReceiver(t);
  const airline = await hub.assistant.client("airline", binding);
  const task = await airline.sendMessage(askForFlight());
  const config = { taskId: task.id, id: "first", url, token: "ours", authentication: { scheme: "Bearer", credentials: "secret" } };
  assert.deepEqual(Config.toJSON(await airline.createTaskPushNotificationConfig(Config.fromJSON(config))), config);
  return { airline, task, config, posts };
}

for (const binding of bindings) {
  describe(`webhooks over ${binding}`, () => {
    test("one is created, read, listed and deleted", async (t) => {
      const { airline, config } = await taskWithWebhook(t, binding);
      const get = () => airline.getTaskPushNotificationConfig(Get.fromJSON(config));
      const list = async () => (await airline.listTaskPushNotificationConfig(List.fromJSON(config))).configs.map(Config.toJSON);
      assert.deepEqual(Config.toJSON(await get()), config);
      assert.deepEqual(await list(), [config]);

      await airline.deleteTaskPushNotificationConfig(Delete.fromJSON(config));
      assert.deepEqual(await list(), []);
      await assert.rejects(get(), TaskNotFoundError);
    });

    test("one is posted each event in order, with its credentials", async (t) => {
      const { airline, task, posts } = await taskWithWebhook(t, binding);
      await airline.sendMessage(say("UA42", { task }));
      const events = [];
      for await (const [event, headers] of posts) {
        assert.deepEqual([headers.authorization, headers["x-a2a-notification-token"]], ["Bearer secret", "ours"]);
        assert.equal(headers["content-type"], "application/a2a+json");
        events.push(outline(event));
        if (events.includes("TASK_STATE_COMPLETED")) break;
      }
      assert.deepEqual(events, ["TASK_STATE_WORKING", "TASK_STATE_WORKING", "Confirmation", "TASK_STATE_COMPLETED"]);
    });
  });
}
