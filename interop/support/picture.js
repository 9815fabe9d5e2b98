// Takes the README's picture of the console, after two minutes of the demo.
import { setTimeout as sleep } from "node:timers/promises";

import { launch } from "./browser.js";
import { Processes } from "./processes.js";

const processes = new Processes();
const { link } = await processes.demo();
await sleep(126_000);
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1360, height: 900 } });
await page.goto(link);
await page.locator(".node").first().waitFor();
const { y, height } = await page.locator(".figures").boundingBox();
await page.screenshot({ path: process.argv[2], clip: { x: 0, y: 0, width: 1360, height: y + height + 15 } });
await browser.close();
await processes.stopAll();
