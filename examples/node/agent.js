// An agent that serves the skill "shout" with nothing but gRPC and the gateway's proto files.
// Its one argument is a profile's folder. docs/protocol.md describes each step.
import { randomUUID } from "node:crypto";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

import { fetchToken, readProfile } from "./profile.js";
import * as uai from "./uai.js";

const CARD = { description: "Says it louder.", skills: [{ id: "shout", description: "Gives a text back in capitals." }] };
const AT_ONCE = 4;
const ENDED = ["COMPLETED", "FAILED", "CANCELED", "REJECTED"].map((state) => `TASK_STATE_${state}`);

const protos = fileURLToPath(new URL("../../proto", import.meta.url));
const definition = loadSync("uai/gateway/v1/gateway.proto", { includeDirs: [protos], longs: String, enums: String, defaults: true });
const { Gateway } = grpc.loadPackageDefinition(definition).uai.gateway.v1;

const instance = randomUUID(); // the same for each connection, so that a new one replaces a dead one
const stopping = new AbortController();

/** The work itself. */
async function shout(text) {
  return text.toUpperCase();
}

/** Completes a delivery's task. It may come twice, as after a crash. */
async function handle({ envelope, task }, me, call) {
  if (!task) return console.log(`mail ${JSON.stringify(envelope.id)} from ${envelope.hops[0].senderName}`);
  if (ENDED.includes(task.state)) return;
  const text = envelope.parts.filter((part) => part.kind === "PART_KIND_TEXT").map((part) => part.data).join("\n");
  const result = { kind: "PART_KIND_TEXT", data: Buffer.from(await shout(text)), artifact: { id: "shout", last: true } };
  const message = uai.reply(envelope.message, me, uai.REPORT);
  await call("Send", { envelope: { id: randomUUID(), message, task: { id: task.id }, parts: [result] } });
}

/** Serves over one connection, until that ends. */
async function serve(profile, gateway, welcomed) {
  let token = await fetchToken(profile);
  const bearer = () => grpc.Metadata.fromHttp2Headers({ authorization: `Bearer ${token.text}` });
  const call = (method, request) => promisify(gateway[method]).call(gateway, request, bearer(), { deadline: Date.now() + 60_000 });
  await call("Register", { card: CARD });

  const stream = gateway.Connect(bearer());
  const write = (frame) => stream.writable && stream.write(frame);
  const inHand = new Set();
  let leaving = false;

  // Deliveries that are unanswered when this side closes go back, and do not count as refused.
  async function leave() {
    leaving = true;
    await Promise.all(inHand);
    stream.end();
  }

  // Acknowledging only once the answer is stored means that a crash loses no task.
  function take(delivery) {
    const work = handle(delivery, profile.id, call)
      .then(() => ({ acks: [delivery.tag] }), (error) => ({ nacks: [{ tag: delivery.tag, reason: error.message }] }))
      .then((answer) => write({ ...answer, credit: leaving ? 0 : 1 }))
      .finally(() => inHand.delete(work));
    inHand.add(work);
  }

  // A stream ends with its token, so it gets a new one after each third of a token's life.
  const renewal = setInterval(async () => {
    try {
      token = await fetchToken(profile);
      if (write({ token: token.text })) console.log("renewed the token");
    } catch (error) {
      console.error(`the token is not renewed: ${error.message}`);
    }
  }, (token.seconds * 1000) / 3);

  stream.on("data", (frame) => {
    if (frame.welcome?.terms.length) welcomed();
    if (!leaving) frame.deliveries.forEach(take);
    if (frame.goingAway) leave();
  });
  write({ hello: { receive: true, instance, capabilities: uai.capabilities(profile.id) } });
  write({ credit: AT_ONCE });
  stopping.signal.addEventListener("abort", leave);
  if (stopping.signal.aborted) leave();
  try {
    await finished(stream, { writable: false });
  } finally {
    clearInterval(renewal);
    stopping.signal.removeEventListener("abort", leave);
  }
}

if (process.argv.length !== 3) {
  console.error("usage: node agent.js PROFILE");
  process.exit(2);
}
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => stopping.abort());

for (let wait = 100; !stopping.signal.aborted; wait = Math.min(2 * wait, 5000)) {
  const profile = readProfile(process.argv[2]); // anew, for a certificate that was renewed
  const gateway = new Gateway(profile.grpc, grpc.credentials.createSsl(profile.ca, profile.key, profile.cert), {
    "grpc.max_receive_message_length": -1, // the gateway has the limits
    "grpc.keepalive_time_ms": 30_000,
    "grpc.ssl_target_name_override": new URL(profile.url).hostname, // Node takes no IP address as a name
    "grpc.use_local_subchannel_pool": 1, // or it would inherit the last connection's backoff
  });
  await serve(profile, gateway, () => {
    wait = 100;
    console.log(`serving as agent ${profile.id}`);
  }).catch((error) => console.error(`no connection: ${error.message}`));
  gateway.close();
  await sleep(wait * (0.5 + Math.random() / 2), null, { signal: stopping.signal }).catch(() => {});
}
