// The SDK's verifier and the gateway's signatures on cards.
import assert from "node:assert/strict";
import { before, describe, test } from "node:test";
import { AgentCard, verifyAgentCardSignature } from "@a2a-js/sdk";
import { DefaultAgentCardResolver } from "@a2a-js/sdk/client";

import { bindings } from "./support/caller.js";
import { useHub } from "./support/hub.js";
import { register } from "./support/register.js";

const hub = useHub();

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

const kinds = { rich: "a rich card", airline: "a card with a skill's scopes", plain: "an empty card", "": "the gateway's own card" };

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
