// The typed examples, crosswise behind "gateway dev". "make test-node" first compiles those in TypeScript.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { promisify } from "node:util";
import { Task } from "@a2a-js/sdk";

import { plainClient } from "./support/caller.js";
import { fieldsOf, say, withFields } from "./support/messages.js";
import { example, gatewayAsync, Processes } from "./support/processes.js";

const languages = {
  Python: (name) => ["python3", example(`typed/${name}.py`)],
  TypeScript: (name) => [process.execPath, example(`typed/dist/${name}.js`)],
};

for (const [language, command] of Object.entries(languages)) {
  describe(`the airline in ${language}`, () => {
    const processes = new Processes();
    const dir = join(processes.dir, "hub");
    let agent;
    before(async () => {
      agent = await processes.dev(await processes.server(...command("airline")), "--ontology", example("typed/travel.yaml"), "--dir", dir);
    });
    after(() => processes.stopAll());

    for (const [language, command] of Object.entries(languages)) {
      test(`is booked by the caller in ${language}, which corrects itself`, async () => {
        const [interpreter, script] = command("caller");
        const { stdout } = await promisify(execFile)(interpreter, [script, agent]);
        assert.deepEqual(stdout.split("\n"), [
          'asking: {"seats":12,"cabin":"business"}',
          'refused: Give "seats" an integer from 1 to 9, not 12.',
          'asking: {"seats":9,"cabin":"business"}',
          "booked: UA42-B9 for 4320 euros",
          "",
        ]);
      });
    }

    test("reads no fields but those that the gateway has checked", async () => {
      const airline = await plainClient(`${agent}/.well-known/agent-card.json`, "JSONRPC");
      const unchecked = { data: { fields: { seats: 99 } } };
      const task = Task.toJSON(await airline.sendMessage(say([unchecked, ...withFields({ seats: 2, cabin: null }), unchecked])));
      assert.deepEqual(fieldsOf(task.status.message), { booking: "UA42-E2", total: 240 });
    });

    test("gives doctor nothing to complain of", async () => {
      const printed = await gatewayAsync(["doctor", "--profile", join(dir, "agents", "caller"), "--to", "airline", "--timeout", "30s", "--json"]);
      const findings = printed.trim().split("\n").map((line) => JSON.parse(line));
      assert.ok(findings.some(({ check }) => check === "upstream"), printed);
      assert.deepEqual(findings.filter(({ check, result }) => result !== "ok" && check !== "disk"), []);
    });
  });
}
