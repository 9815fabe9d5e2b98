// The real programs, as processes that end with the tests.
import { execFile, execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import YAML from "yaml";

const program = (name) => fileURLToPath(new URL(`../bin/${name}`, import.meta.url));
const running = (child) => child.exitCode === null && child.signalCode === null;

/** Returns the path of a file in the project's examples. */
export const example = (path) => fileURLToPath(new URL(`../../examples/${path}`, import.meta.url));

/** Runs a gateway command to its end, and returns its output. */
export const gateway = (args, input) => execFileSync(program("gateway"), args, { input, encoding: "utf8" });

/** Does the same while this process goes on serving. It rejects with the command's stderr. */
export async function gatewayAsync(args, input) {
  const call = promisify(execFile)(program("gateway"), args);
  call.child.stdin.end(input);
  return (await call).stdout;
}

/** The processes of one file of tests, and their folder. */
export class Processes {
  dir = mkdtempSync(join(tmpdir(), "interop-"));
  #children = new Set();

  constructor() {
    // These also hold when the runner ends this process, as it does at its timeout.
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
    process.once("exit", () => {
      for (const child of this.#children) child.kill("SIGKILL");
      rmSync(this.dir, { recursive: true, force: true, maxRetries: 5 });
    });
  }

  start(name, ...args) {
    return this.#start(program(name), args);
  }

  #start(path, args) {
    const child = spawn(path, args, { stdio: ["ignore", "ignore", "inherit"] });
    this.#children.add(child);
    return child;
  }

  /** Starts a program, and returns it with what it has printed once that matches a pattern. */
  async #startAndRead(path, args, pattern, env) {
    const child = spawn(path, args, { stdio: ["ignore", "pipe", "inherit"], env });
    this.#children.add(child);
    let printed = "";
    child.stdout.on("data", (data) => (printed += data));
    await this.until(async () => pattern.test(printed));
    return { child, printed };
  }

  /** Starts "gateway demo --serve" in this folder, and returns it with all that it prints up to its last hint. */
  async demo() {
    const env = { ...process.env, TMPDIR: this.dir };
    const { child, printed } = await this.#startAndRead(program("gateway"), ["demo", "--serve"], /gateway listen .*\n/, env);
    return { child, printed, link: printed.match(/http:\S+login\S+/)[0] };
  }

  /** Starts "gateway dev" for one server, and returns the URL of its agent once that is ready. */
  async dev(server, ...flags) {
    const args = ["dev", server, "--http", "127.0.0.1:0", ...flags];
    const { printed } = await this.#startAndRead(program("gateway"), args, /Console: /, { ...process.env, TMPDIR: this.dir });
    return printed.match(/A2A +(http:\S+)/)[1];
  }

  /** Starts a script that takes its port as its argument, and returns its URL. It may not be listening yet. */
  async server(interpreter, path) {
    const [address] = await freeAddresses(1);
    this.#start(interpreter, [path, address.split(":")[1]]);
    return `http://${address}`;
  }

  /** Starts a script, and returns the first line that it prints. */
  async script(interpreter, path) {
    const { printed } = await this.#startAndRead(interpreter, [path], /\n/);
    return printed.split("\n")[0];
  }

  async stop(child, signal) {
    this.#children.delete(child);
    if (running(child) && child.kill(signal)) await once(child, "exit");
  }

  async stopAll() {
    for (const child of [...this.#children].toReversed()) await this.stop(child);
  }

  /** Waits for a condition, unless a process ends by itself. */
  async until(holds) {
    while (!(await holds().catch(() => false))) {
      const ended = [...this.#children].find((child) => !running(child));
      if (ended) throw new Error(`${ended.spawnargs.join(" ")} has ended`);
      await sleep(20);
    }
  }

  /** Makes a gateway's folder. Its settings may be changed until it is served. */
  async init(name, agents, ontology = example("quickstart/ontology.yaml")) {
    const [grpc, https, admin] = await freeAddresses(3);
    const dir = join(this.dir, name);
    gateway(["init", dir, "--agent", agents, "--ontology", ontology, "--grpc", grpc, "--https", https, "--admin", admin]);
    const config = join(dir, "gateway.yaml");
    const settings = YAML.parse(readFileSync(config, "utf8"));
    const agent = (named) => settings.agents.find((entry) => entry.name === named);
    return { dir, config, settings, agent, profile: (of) => join(dir, "agents", of) };
  }

  /** Returns the process of a gateway once it is ready. */
  async serve({ config, settings }) {
    writeFileSync(config, YAML.stringify(settings));
    const child = this.start("gateway", "serve", "--config", config, "--log-level", "warn");
    await this.until(async () => (await fetch(`http://${settings.listen.admin}/readyz`)).ok);
    return child;
  }

  /** Starts a sidecar for a profile, and returns its URL once it is ready. */
  async sidecar(profile, ...flags) {
    const [http] = await freeAddresses(1);
    const ways = ["--socket", join(this.dir, `${this.#children.size}.sock`), "--http", http, ...flags];
    this.start("gateway", "sidecar", "--profile", profile, ...ways, "--shutdown", "1s", "--log-level", "warn");
    await this.until(async () => (await fetch(`http://${http}/readyz`)).ok);
    return `http://${http}`;
  }
}

/**
 * Returns loopback addresses that stay free while no gateway is on them, as before its start and across a restart.
 * They lie below the ports that systems hand out, and a listener on the port before each keeps other tests away.
 */
async function freeAddresses(count) {
  const listen = async (port) => {
    const server = createServer().listen(port, "127.0.0.1").unref();
    await once(server, "listening");
    return server;
  };
  const addresses = [];
  while (addresses.length < count) {
    const port = 25000 + 2 * randomInt(2500);
    try {
      await listen(port);
      await once((await listen(port + 1)).close(), "close");
      addresses.push(`127.0.0.1:${port + 1}`);
    } catch (error) {
      if (error.code !== "EADDRINUSE") throw error;
    }
  }
  return addresses;
}
