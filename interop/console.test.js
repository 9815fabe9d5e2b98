// The console of "gateway demo --serve", in headless Chromium.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { after, afterEach, before, test } from "node:test";
import YAML from "yaml";

import { launch } from "./support/browser.js";
import { Caller } from "./support/caller.js";
import { say } from "./support/messages.js";
import { gatewayAsync, Processes } from "./support/processes.js";
import { register } from "./support/register.js";

const processes = new Processes();
const faults = [];
let demo, dir, origin, browser, page;

// Another origin on the same host, which the page must never ask.
const cookiesElsewhere = [];
const elsewhere = createServer((request, response) => {
  cookiesElsewhere.push(request.headers.cookie);
  response.setHeader("content-type", "text/html");
  response.end(`<iframe src="${origin}/"></iframe><a href="${origin}/#key=WRONG">console</a>`);
});
const elsewhereUrl = () => `http://127.0.0.1:${elsewhere.address().port}`;

const profile = (agent) => join(dir, "agents", agent);
const newLink = async (...flags) => (await gatewayAsync(["console", "--profile", join(dir, "operator"), ...flags])).trim();
const card = (name) => page.getByRole("region", { name, exact: true });
const sees = (where, text) => where.filter({ hasText: text }).first().waitFor();
const open = (tab) => page.getByRole("navigation").getByRole("link", { name: tab }).click();
const nextUpdate = () => page.waitForResponse(/\/api\//);

async function searchFor(text) {
  await page.keyboard.press("/");
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
  await sees(page.locator(".heading:has(h1:text('What became of'))"), text.slice(0, 8));
}

before(async () => {
  await once(elsewhere.listen(0, "127.0.0.1"), "listening");
  demo = await processes.demo();
  dir = dirname(demo.printed.match(/gateway console --profile (.*)/)[1]);
  origin = new URL(demo.link).origin;
  browser = await launch();
  page = await (await browser.newContext({ viewport: { width: 1360, height: 800 } })).newPage();
  page.setDefaultTimeout(60_000);
  page.on("console", (message) => faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
  page.on("request", (request) => new URL(request.url()).origin === origin || faults.push(`a request to ${request.url()}`));
});

afterEach(() => assert.deepEqual(faults.splice(0), []));

after(async () => {
  await browser?.close();
  elsewhere.close();
  await processes.stopAll();
});

test("the demo's link logs in one browser", async () => {
  assert.equal((await page.goto(demo.link)).status(), 200);
  await card("Traffic").waitFor();
  assert.equal(page.url(), `${origin}/#/`);

  const stranger = await browser.newPage();
  for (const address of [origin, demo.link]) {
    assert.equal((await stranger.goto(address)).status(), 401);
    assert.match(await stranger.locator("pre").innerText(), /^gateway console/);
  }
  await stranger.close();
});

test("every view shows the demo, and follows it", async () => {
  await sees(page.locator(".zone"), "coast");
  await page.locator(".pair[data-key='assistant coast.ferry']").waitFor({ state: "attached" });
  await sees(page.locator(".chart .legend .accepted"), /Accepted[1-9]/);
  await sees(card("Mail that waits"), "archive is offline");
  await page.getByRole("link", { name: "15 min" }).click();
  await sees(page.locator(".chart"), "15 min ago");

  await page.getByRole("link", { name: /^bank: online/ }).click();
  await sees(card("Capabilities"), "is-due");
  await open("Agents");
  await card("By name").getByRole("link", { name: "airline" }).click();
  await sees(card("Skills"), /Book a flight.*booking:create/);

  await open("Tasks");
  await page.getByRole("link", { name: "All", exact: true }).click();
  await card("By ID").getByRole("row").filter({ hasText: /book_flight.*completed/ }).first().getByRole("link").first().click();
  await sees(card("Timeline"), /submitted.*Oslo to Rome.*input-required.*completed.*You are booked/s);
  await card("Timeline").getByRole("link", { name: "report" }).click();
  await sees(card("Hop records"), /^Hop recordsverified.*took it from airline/);

  await open("Messages");
  await sees(card("The latest"), "acknowledged");
  await open("Refusals");
  await sees(card("The latest"), "Have the operator grant the scope uai:send:bank");
  await open("Dead letters");
  await page.mouse.move(0, 0);
  await sees(card("Oldest first"), "above the credit limit");
  await card("Oldest first").getByRole("link").first().click();
  await sees(card("What it says"), "invoice (1301) → is-due (512) → integer 5001");

  await searchFor("archive");
  await sees(page.locator(".verdict"), "archive is offline");
  await searchFor("never-sent");
  await card("Nothing is known of it").waitFor();
});

test("a search gives a verdict only if it is the only one", async () => {
  const row = { sender: "hotel", receiver: "bank", id: "job", accepted: new Date().toISOString(), why: "" };
  const [dead, taken] = [{ ...row, place: "dead=1", stamp: "1", state: "dead letter" }, { ...row, place: "recent=2", stamp: "2", state: "acknowledged" }];
  const refusals = [{ time: row.accepted, agent: "airline", id: "job", class: "busy", why: "Wait." }];
  const verdictOn = (found) => page.evaluate(async (found) => {
    const { search } = await import("./views/search.js");
    return search.render(found, new URLSearchParams({ q: "job" })).find((part) => part?.matches?.(".verdict"))?.firstChild.textContent;
  }, found);
  assert.deepEqual(await Promise.all([
    { stored: [dead], recent: [{ ...dead, place: "recent=1" }], whole: true },
    { refusals, whole: true },
    { stored: [dead], recent: [taken], whole: true }, // it was sent again
    { recent: [taken], refusals, whole: true }, // two senders chose the ID
    { refusals, next: "dead=1", read: 1 }, // it may yet be found
  ].map(verdictOn)), ["dead letter", "refused", undefined, undefined, undefined]);
});

test("what agents write stays text", async () => {
  const markup = `<img src="${elsewhereUrl()}/x" onerror="alert(1)"><script>alert(2)</script><a href="${elsewhereUrl()}">y</a>`;
  const hostile = `${markup}\u202e\u001b${"W".repeat(900)}`;
  const settings = YAML.parse(readFileSync(join(dir, "gateway.yaml"), "utf8"));
  const [archive, bank] = ["archive", "bank"].map((agent) => new Caller(settings.public_url, profile(agent)));
  const skill = { id: "keep", name: markup, description: hostile, tags: [markup], examples: [hostile] };
  await register(archive, settings.listen.grpc.replace("127.0.0.1", "localhost"), { description: hostile, version: markup, iconUrl: `${elsewhereUrl()}/icon`, skills: [skill] });
  const parts = [{ text: hostile }, { url: `${elsewhereUrl()}/file`, filename: markup, mediaType: "image/png" }];
  const task = await (await bank.client("archive", "JSONRPC")).sendMessage(say(parts, { configuration: { returnImmediately: true } }));
  await Promise.all([archive.close(), bank.close()]);
  const source = YAML.stringify({ sender: "bank", receiver: "archive", act: "report", gloss: hostile });
  const message = await gatewayAsync(["compose", "--config", join(dir, "gateway.yaml"), "-"], source);
  const id = "<b>\u202eid</b>&id=#/";
  await gatewayAsync(["send", "--profile", profile("bank"), "--id", id, "-"], message);

  async function staysText(where, text = markup) {
    await sees(where, text);
    const main = page.getByRole("main");
    assert.equal(await main.locator("img, script, iframe, a:not([href^='#/'])").count(), 0);
    assert.doesNotMatch(await main.textContent(), /\u202e|[^\P{Cc}\n]/u);
    for (const width of [380, 1360]) {
      await page.setViewportSize({ width, height: 800 });
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${page.url()} is wider than ${width}`);
    }
  }
  await open("Agents");
  await staysText(card("By name"));
  await card("By name").getByRole("link", { name: "archive" }).click();
  await staysText(card("Skills"), `${markup}\\u{202e}\\u{1b}`);
  await searchFor(task.id);
  await card("Tasks").getByRole("link").first().click();
  await staysText(card("Timeline"), `${elsewhereUrl()}/file`);
  await page.goto(`${origin}/#/search?${new URLSearchParams({ q: id })}`);
  await staysText(card("Messages"), "<b>\\u{202e}id</b>");
  await card("Messages").getByRole("link").first().click();
  await staysText(card("What it says"), JSON.stringify(markup).slice(0, -1));
  await open("Overview");
  await staysText(card("Traffic"), "archive");
  assert.deepEqual(cookiesElsewhere, []);
});

test("it works by keyboard, and updates take no focus, scroll or selection", async () => {
  await page.mouse.move(0, 0);
  await page.getByRole("searchbox").focus();
  const focused = () => page.evaluate(() => document.activeElement.textContent);
  for (let i = 0; i < 10 && (await focused()) !== "Messages"; i++) await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await card("The latest").getByRole("row").nth(49).waitFor();
  const rows = () => page.evaluate(() => [...document.querySelectorAll("tbody tr")].map((row) => row.dataset.key).join());
  for (let i = 0; i < 80; i++) await page.keyboard.press("Tab");
  const state = () => page.evaluate(() => [document.activeElement.closest("tr").dataset.key, scrollY, getComputedStyle(document.activeElement).outlineStyle]);
  const [before, listed] = [await state(), await rows()];
  assert.ok(before[1] > 0 && before[2] === "solid", String(before));
  await page.locator("[data-held]").waitFor();
  assert.deepEqual([await state(), await rows()], [before, listed]);

  await page.evaluate(() => {
    document.activeElement.blur();
    getSelection().selectAllChildren(document.querySelector("tbody"));
  });
  await page.getByRole("button", { name: "Held" }).waitFor();
  const selected = () => page.evaluate(() => String(getSelection()));
  const text = await selected();
  await page.waitForTimeout(3000); // more than the time between updates
  assert.equal(await selected(), text);
  await page.evaluate(() => getSelection().removeAllRanges());
  await nextUpdate();
  await processes.until(async () => (await rows()) !== listed);
});

test("it is dark if the system is", async () => {
  const brightness = () => page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)));
  assert.ok((await brightness()) > 200);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.ok((await brightness()) < 50);
});

test("another port of the host gets the cookie, and nothing by it", async () => {
  const visitor = await page.context().newPage();
  await visitor.goto(elsewhereUrl());
  assert.match(cookiesElsewhere[0], /uai-console/);
  assert.equal((await fetch(`${origin}/api/overview`, { headers: { cookie: cookiesElsewhere[0] } })).status, 401);
  assert.equal(await visitor.frameLocator("iframe").locator("#search").count(), 0);
  await visitor.getByRole("link").click();
  await visitor.getByRole("region", { name: "Traffic" }).waitFor(); // so a wrong key has not replaced the right one
  await visitor.close();
});

test("with tls.admin it is served over TLS too", async () => {
  const file = join(dir, "gateway.yaml");
  writeFileSync(file, readFileSync(file, "utf8").replace("  ca: ca.pem\n", "  ca: ca.pem\n  admin: true\n"));
  const url = origin.replace("http://127.0.0.1", "https://localhost");
  const probe = new Caller(url, profile("bank"));
  await processes.until(async () => (await probe.fetch(`${url}/readyz`)).ok);
  await probe.close();
  const secure = await browser.newPage({ ignoreHTTPSErrors: true }); // it does not have the demo's CA
  assert.equal((await secure.goto(await newLink("--url", url))).status(), 200);
  await secure.getByRole("region", { name: "Traffic" }).waitFor();
  await secure.close();
});

test("logging out ends the session", async () => {
  await page.getByRole("button", { name: "Live" }).click(); // or an update could meet the refusal first
  await page.getByRole("button", { name: "Log out" }).click();
  await page.getByRole("heading", { name: "The session has ended" }).waitFor();
  assert.equal((await page.request.get(origin)).status(), 401);
});

test("Ctrl-C ends the demo, and leaves nothing", async () => {
  assert.ok(existsSync(dir));
  await processes.stop(demo.child, "SIGINT");
  assert.deepEqual([demo.child.exitCode, existsSync(dirname(dir))], [0, false]);
});
