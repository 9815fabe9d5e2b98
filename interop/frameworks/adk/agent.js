// An agent on Google's ADK, served by ADK's own A2A server. It prints the URL of its card.
// Only the model is ours. ADK exports no telemetry unless a program sets that up, and this one does not.
import { once } from "node:events";
import { BaseLlm, FunctionTool, InMemorySessionService, LlmAgent, Runner, setLogger, toA2a } from "@google/adk";
import express from "express";
import { z } from "zod";

const content = (part) => ({ role: "model", parts: [part] });

/** Yields a text as a streaming model does: word by word, and then whole. */
function* stream(text) {
  for (const word of text.split(/(?<= )/)) yield { content: content({ text: word }), partial: true };
  yield { content: content({ text }) };
}

/** A model without a memory of its own. All that it knows is in the conversation that ADK gives it. */
class ScriptedModel extends BaseLlm {
  async *generateContentAsync({ contents }) {
    const { text, functionResponse } = contents.at(-1).parts.at(-1);
    if (functionResponse) {
      const { receipt, error } = functionResponse.response;
      yield* stream(receipt ? `Done: ${receipt}` : `Not done: ${error}`);
    } else if (text.startsWith("Refund ")) {
      yield* stream("That needs your approval.");
      yield { content: content({ functionCall: { name: "refund", args: { order: text.slice("Refund ".length), cents: 1250 } } }) };
    } else if (text.startsWith("{")) {
      const { seats, cabin } = JSON.parse(text).fields;
      yield { content: content({ text: cabin ? `There is no ${cabin} cabin.` : JSON.stringify({ booking: `UA42-${seats}` }) }) };
    } else if (text === "Break") {
      yield { content: content({ text: "Let me " }), partial: true };
      throw new Error("the model is overloaded");
    } else {
      const heard = contents.filter(({ role }) => role === "user").flatMap(({ parts }) => parts.flatMap((part) => part.text ?? []));
      yield* stream(`You said: ${heard.join(", ")}`);
    }
  }
}

const refunds = new Map();
const refund = new FunctionTool({
  name: "refund",
  description: "Pays an order back.",
  parameters: z.object({ order: z.string(), cents: z.number() }),
  requireConfirmation: true,
  execute({ order, cents }) {
    refunds.set(order, (refunds.get(order) ?? 0) + cents);
    return { receipt: `${refunds.get(order)} cents paid for ${order}` };
  },
});

/** ADK takes a confirmation over A2A only if the run allows it, and toA2a has no option for that. */
class ConfirmableRunner extends Runner {
  runAsync(run) {
    return super.runAsync({ ...run, runConfig: { ...run.runConfig, allowRemoteToolConfirmation: true } });
  }
}

setLogger(null);
const model = new ScriptedModel({ model: "scripted" });
const agent = new LlmAgent({ name: "shop", description: "Refunds orders.", model, tools: [refund] });
const runner = new ConfirmableRunner({ agent, appName: agent.name, sessionService: new InMemorySessionService() });

const app = express();
const server = app.listen(0, "127.0.0.1");
await once(server, "listening");
const { address: host, port } = server.address();
await toA2a(agent, { app, runner, host, port, allowUnauthenticated: true });
console.log(`http://${host}:${port}/.well-known/agent-card.json`);
