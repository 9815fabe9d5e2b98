// Runs agent.js against a real gateway. "make test-node" puts gateway on the path.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { id } from "./uai.js";

const beside = (name) => fileURLToPath(new URL(name, import.meta.url));
const cwd = mkdtempSync(join(tmpdir(), "node-agent-"));
const children = [];
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
process.once("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(cwd, { recursive: true, force: true, maxRetries: 5 });
});

const gateway = async (...args) => (await promisify(execFile)("gateway", args, { cwd })).stdout.trim();
const shout = (text) => gateway("call", "--profile", "hub/agents/alice", "--to", "bob", "--skill", "shout", text);

function start(program, ...args) {
  const child = spawn(program, args, { cwd, stdio: ["ignore", "pipe", "inherit"] });
  children.push(child);
  let printed = "";
  child.stdout.on("data", (data) => (printed += data));
  child.count = (text) => printed.split(text).length - 1;
  child.awaits = async (text, times) => {
    while (child.count(text) < times) {
      assert.equal(child.exitCode, null);
      await sleep(20);
    }
  };
  child.stop = async (signal) => (await Promise.all([once(child, "exit"), child.kill(signal)]))[0][0];
  return child;
}

async function freeAddresses(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const addresses = servers.map((server) => `127.0.0.1:${server.address().port}`);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return addresses;
}

test("IDs are written as the gateway writes them", async () => {
  for (const n of ["0", "94", "9001", "63403", "63404", "18446744073709551615"]) {
    assert.equal(id(n), (await promisify(execFile)("gateway", ["id", "encode", n])).stdout.slice(0, -1));
  }
});

test("the agent", async (t) => {
  t.after(() => children.forEach((child) => child.kill("SIGKILL")));
  const [grpc, https, admin] = await freeAddresses(3);
  const ontology = beside("../quickstart/ontology.yaml");
  await gateway("init", "hub", "--agent", "alice=9001,bob=9002", "--ontology", ontology, "--grpc", grpc, "--https", https, "--admin", admin);
  const settings = join(cwd, "hub", "gateway.yaml");
  writeFileSync(settings, readFileSync(settings, "utf8").replace("  builtin:\n", "$&    token_lifetime: 4s\n"));
  const serve = () => start("gateway", "serve", "--config", settings, "--log-level", "warn");
  const agent = start(process.execPath, beside("agent.js"), "hub/agents/bob");
  let hub = serve();
  await agent.awaits("serving", 1);

  await t.test("serves more tasks than it first gave credit for", async () => {
    const numbers = [...Array(9).keys()];
    assert.deepEqual(await Promise.all(numbers.map((n) => shout(`grüße ${n}`))), numbers.map((n) => `GRÜSSE ${n}`));
  });

  await t.test("takes a delivery that is larger than gRPC allows by default", async () => {
    const call = promisify(execFile)("gateway", ["call", "--profile", "hub/agents/alice", "--to", "bob", "-"], { cwd, maxBuffer: Infinity });
    call.child.stdin.end("a".repeat(5 << 20));
    assert.ok((await call).stdout.trim() === "A".repeat(5 << 20));
  });

  await t.test("keeps its stream past its first token", async () => {
    await agent.awaits("renewed", 5);
    assert.equal(await shout("still there"), "STILL THERE");
    assert.equal(agent.count("serving"), 1);
  });

  for (const [n, signal] of ["SIGTERM", "SIGKILL"].entries()) {
    await t.test(`connects again after the gateway's ${signal}`, async () => {
      await hub.stop(signal);
      hub = serve();
      await agent.awaits("serving", n + 2);
      assert.equal(await shout("back"), "BACK");
    });
  }

  await t.test("acknowledges what it has handled, and leaves in good order", async () => {
    const send = (name) => gateway("send", "--profile", "hub/agents/alice", "--id", name, beside("../quickstart/request.json"));
    await send("first");
    await agent.awaits('mail "first" from alice', 1);
    assert.equal(await agent.stop("SIGTERM"), 0);
    await send("second");
    assert.equal(JSON.parse(await gateway("listen", "--profile", "hub/agents/bob", "--count", "1", "--json")).id, "second");
  });
});
