// A gateway and its agents, as processes of the real programs.
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import YAML from "yaml";

import { Caller } from "./caller.js";

const program = (name) => fileURLToPath(new URL(`../bin/${name}`, import.meta.url));
const ontology = fileURLToPath(new URL("../../examples/quickstart/ontology.yaml", import.meta.url));

/** Runs a gateway command to its end, and returns its output. */
export const gateway = (args, input) => execFileSync(program("gateway"), args, { input, encoding: "utf8" });

/** Does the same while this process goes on serving. It rejects with the command's stderr. */
export async function gatewayAsync(args, input) {
  const running = promisify(execFile)(program("gateway"), args);
  running.child.stdin.end(input);
  return (await running).stdout;
}

/**
 * Runs a hub for the tests of one file. The airline and echo are connected, and
 * the agents "plain" and "rich" are not. The assistant and "rich" have Callers.
 * If given, prepare(settings, hub) may change the settings before the hub starts.
 */
export function useHub(prepare) {
  const dir = mkdtempSync(join(tmpdir(), "interop-"));
  const profile = (name) => join(dir, "hub", "agents", name);
  const hub = { dir: join(dir, "hub"), config: join(dir, "hub", "gateway.yaml"), profile };
  const children = [];
  const start = (name, ...args) => children.push(spawn(program(name), args, { stdio: ["ignore", "ignore", "inherit"] }));
  const running = (child) => child.exitCode === null && child.signalCode === null;
  const until = async (holds) => {
    while (!(await holds().catch(() => false))) {
      const ended = children.find((child) => !running(child));
      if (ended) throw new Error(`${ended.spawnargs.join(" ")} has ended`);
      await sleep(20);
    }
  };

  /** Starts a sidecar for an agent, and returns its URL once it is ready. */
  hub.sidecar = async (name) => {
    const [http] = await freeAddresses(1);
    const ways = ["--socket", join(dir, `${name}.sock`), "--http", http];
    start("gateway", "sidecar", "--profile", profile(name), ...ways, "--shutdown", "1s", "--log-level", "warn");
    await until(async () => (await fetch(`http://${http}/readyz`)).ok);
    return `http://${http}`;
  };

  // These also hold when the runner ends this process, as it does at its timeout.
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
  process.once("exit", () => {
    for (const child of children) child.kill("SIGKILL");
    rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
  });

  before(async () => {
    const [grpc, https, admin] = await freeAddresses(3);
    const agents = "assistant=9001,airline=9002,echo=9003,plain=9004,rich=9005";
    const addresses = ["--grpc", grpc, "--https", https, "--admin", admin];
    gateway(["init", join(dir, "hub"), "--agent", agents, "--ontology", ontology, ...addresses]);
    const settings = YAML.parse(readFileSync(hub.config, "utf8"));
    await prepare?.(settings, hub);
    writeFileSync(hub.config, YAML.stringify(forBooking(settings)));

    start("gateway", "serve", "--config", hub.config, "--log-level", "warn");
    await until(async () => (await fetch(`http://${admin}/readyz`)).ok);
    start("airline", profile("airline"));
    start("gateway", "echo", "--profile", profile("echo"));
    hub.grpc = `localhost:${grpc.split(":")[1]}`;
    [hub.assistant, hub.rich] = ["assistant", "rich"].map((name) => new Caller(settings.public_url, profile(name)));
    await until(async () => (await hub.assistant.discover({ online: true })).length === 2);
  });

  after(async () => {
    await Promise.all([hub.assistant?.close(), hub.rich?.close()]);
    for (const child of children.toReversed().filter(running)) {
      child.kill();
      await once(child, "exit");
    }
  });
  return hub;
}

function forBooking(settings) {
  const agent = (name) => settings.agents.find((entry) => entry.name === name);
  agent("assistant").grants.push("booking:create");
  agent("airline").skills = [{ id: "book_flight", requires: ["booking:create"] }];
  return { ...settings, webhooks: { allow: ["127.0.0.1"] } };
}

async function freeAddresses(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const addresses = servers.map((server) => `127.0.0.1:${server.address().port}`);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return addresses;
}
