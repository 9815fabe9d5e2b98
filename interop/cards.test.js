// The SDK's verifier and the gateway's signatures on cards.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { before, describe, test } from "node:test";
import { AgentCard, verifyAgentCardSignature } from "@a2a-js/sdk";
import { DefaultAgentCardResolver } from "@a2a-js/sdk/client";

import { bindings } from "./support/caller.js";
import { useHub } from "./support/hub.js";
import { register } from "./support/register.js";

// The schema of these fields has what verifiers leave out or respell: null, false, 0, fractions, exponents and empty text.
const ontology = `
name: odd
version: 1
concepts:
  - {id: 4601, label: Tromsø}
relations:
  - {id: 4510, label: count, object: integer, min: 0, max: 9007199254740991}
  - {id: 4511, label: ratio, object: decimal, min: 0.0000001, max: 1.50}
  - {id: 4512, label: place, object: id, one_of: [Tromsø], description: "<where> & 🛫"}
  - {id: 4513, label: note, object: text, one_of: ["", a]}
  - {id: 4514, label: sizes, object: list, items: decimal, one_of: [0, 2.0, 1e21], min: 0}
  - {id: 4515, label: anything, object: list}
  - {id: 4516, label: urgent, object: boolean}
`;

const hub = useHub((settings, { dir, agent }) => {
  writeFileSync(join(dir, "odd.yaml"), ontology);
  settings.ontologies.push("odd.yaml");
  agent("echo").skills = [{ id: "echo", relations: [4510, 4511, 4512, 4513, 4514, 4515, 4516] }];
});

// It has what JSON encoders write in different ways, and what verifiers leave out.
const params = { empty: ["", null, [], {}, { inner: "" }], kept: [false, 0, 1.5, 1e21, 1e-7], "\uff5e": 1, "🛫": 2 };
const rich = {
  description: 'Tromsø <-> "Rome" & back\u2028🛫',
  version: "2.1.0",
  organization: "Example Air",
  organizationUrl: "https://air.example",
  documentationUrl: "https://air.example/docs?a=1&b=2",
  iconUrl: "https://air.example/icon.png",
  inputModes: ["text/plain", "image/*"],
  extensions: [{ uri: "urn:example:bare" }, { uri: "urn:example:full", description: "Full", params: Buffer.from(JSON.stringify(params)) }],
  skills: [{ id: "bare" }, { id: "full", name: "Full", tags: ["travel"], examples: ["Oslo", ""], outputModes: ["application/pdf"] }],
};

const verify = verifyAgentCardSignature(async (kid, jku) => {
  assert.equal(jku, `${hub.assistant.url}/provenance/jwks`);
  return (await hub.assistant.json("/provenance/jwks")).keys.find((key) => key.kid === kid);
});

const resolve = (agent) => new DefaultAgentCardResolver({ fetchImpl: hub.assistant.fetch }).resolve(hub.assistant.cardUrl(agent), "");

/** Returns a card as it is served to a client that names this version, or none. */
const served = (agent, version) => hub.assistant.json(hub.assistant.cardUrl(agent), { headers: version ? { "A2A-Version": version } : {} });

const changes = [
  (card) => (card.description += "!"),
  (card) => (card.supportedInterfaces[0].url += "/other"),
  (card) => (card.securitySchemes.oauth.oauth2SecurityScheme.flows.clientCredentials.tokenUrl += "/other"),
  (card) => delete card.securitySchemes,
];

async function assertSigned(t, card) {
  const logged = t.mock.method(console, "debug", () => {}); // each signature that fails
  await verify(card);
  assert.equal(logged.mock.callCount(), 0);
  for (const change of changes) {
    const changed = structuredClone(card);
    change(changed);
    await assert.rejects(verify(changed), /No valid signatures/, String(change));
  }
}

const kinds = { rich: "a rich card", airline: "a card with a skill's scopes", echo: "a card with schemas", plain: "an empty card", "": "the gateway's own card" };

describe("cards", () => {
  before(() => register(hub.rich, hub.grpc, rich));

  test("the SDK reads what was registered, and where to get a token", async () => {
    const card = await resolve("rich");
    assert.equal(card.description, rich.description);
    assert.deepEqual(card.provider, { organization: rich.organization, url: rich.organizationUrl });
    assert.deepEqual(card.capabilities.extensions[1].params, params);
    assert.equal(card.securitySchemes.oauth.scheme.value.flows.flow.value.tokenUrl, `${hub.assistant.url}/oauth/token`);
    assert.deepEqual(card.securityRequirements, [{ schemes: { mtls: { list: [] }, oauth: { list: ["uai:send:rich"] } } }]);
  });

  test("the SDK reads a skill's schema", async () => {
    const [{ schema }] = (await resolve("echo")).capabilities.extensions[0].params.schemas;
    const { additionalProperties, properties } = schema.properties.fields;
    assert.deepEqual([additionalProperties, properties.ratio.maximum, properties.note.enum], [false, 1.5, ["", "a", null]]);
  });

  for (const [agent, kind] of Object.entries(kinds)) {
    test(`${kind} verifies until it is changed`, async (t) => {
      await assertSigned(t, await served(agent, "1.0"));
      await assertSigned(t, await served(agent));
      await assertSigned(t, AgentCard.toJSON(await resolve(agent)));
    });

    for (const binding of bindings) {
      test(`${kind} does so as the extended card over ${binding}`, async (t) => {
        const client = await hub.assistant.client(agent, binding);
        // Given a card that the SDK has parsed, the verifier loses its security schemes.
        const extended = AgentCard.toJSON(await client.getAgentCard());
        await assertSigned(t, extended);
        assert.deepEqual(extended, AgentCard.toJSON(await resolve(agent)));
      });
    }
  }
});
