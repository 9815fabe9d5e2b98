// One gateway and its agents.
import { after, before } from "node:test";

import { Caller } from "./caller.js";
import { Processes } from "./processes.js";

/**
 * Runs a hub for the tests of one file. The airline and echo are connected, and
 * the agents "plain" and "rich" are not. The assistant and "rich" have Callers.
 * If given, prepare(settings, hub) may change the settings before the hub starts.
 */
export function useHub(prepare) {
  const processes = new Processes();
  const hub = { sidecar: (name) => processes.sidecar(hub.profile(name)) };

  before(async () => {
    Object.assign(hub, await processes.init("hub", "assistant=9001,airline=9002,echo=9003,plain=9004,rich=9005"));
    const { settings, profile } = hub;
    await prepare?.(settings, hub);
    hub.agent("assistant").grants.push("booking:create");
    hub.agent("airline").skills = [{ id: "book_flight", requires: ["booking:create"] }];
    settings.webhooks = { allow: ["127.0.0.1"] };

    await processes.serve(hub);
    processes.start("airline", profile("airline"));
    processes.start("gateway", "echo", "--profile", profile("echo"));
    hub.grpc = settings.listen.grpc.replace("127.0.0.1", "localhost");
    [hub.assistant, hub.rich] = ["assistant", "rich"].map((name) => new Caller(settings.public_url, profile(name)));
    await processes.until(async () => (await hub.assistant.discover({ online: true })).length === 2);
  });

  after(async () => {
    await Promise.all([hub.assistant?.close(), hub.rich?.close()]);
    await processes.stopAll();
  });
  return hub;
}
