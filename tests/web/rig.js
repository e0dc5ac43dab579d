// Opens the page of the daemons that a test in page.rs has started. A script fails if the console has an error.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { launch } from "./browser.js";

export const { PAGE, ADMIN, VIEWER, MARKUP } = process.env;
/** Only a fault takes this long. */
const PATIENCE = 60_000;

export const cairn = (...args) =>
  JSON.parse(execFileSync(process.env.CAIRN, [...args, "--json"], { encoding: "utf8" }));

/** Waits until `check` no longer throws. */
export async function eventually(check) {
  for (const began = Date.now(); ; await sleep(100)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() - began > PATIENCE) throw error;
    }
  }
}

/** Waits until the text of an element, with single spaces, matches. */
export function reads(locator, pattern) {
  return eventually(async () => {
    const text = (await locator.evaluate((it) => it.innerText ?? it.textContent)).replace(/\s+/g, " ");
    assert.ok(typeof pattern === "string" ? text.includes(pattern) : pattern.test(text), `no ${pattern} in: ${text}`);
  });
}

export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const region = (page, name) => page.locator(`section[aria-label="${name}"]`);

/** The red, green, blue and alpha of a canvas at a place. */
export const pixel = (canvas, x, y) =>
  canvas.evaluate((it, at) => [...it.getContext("2d").getImageData(...at, 1, 1).data], [x, y]);

export async function shot(page, name) {
  await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });
}

/** `script` gets a page, a way to open a path in it, and a way to allow for errors that it is about to cause. */
export async function scenario(script) {
  const browser = await launch();
  const context = await browser.newContext({ viewport: { width: 1400, height: 900 } });
  context.setDefaultTimeout(PATIENCE);
  // Chromium advises on the reading of pixels, which only the tests do.
  const [page, faults, allowed] = [await context.newPage(), [], [/willReadFrequently/]];
  const fault = (text) => allowed.some((pattern) => pattern.test(text)) || faults.push(text);
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && fault(message.text()));
  page.on("pageerror", (error) => fault(error.stack));
  page.on("dialog", (dialog) =>
    dialog.type() === "beforeunload" ? dialog.accept() : fault(`a script ran: ${dialog.message()}`),
  );
  page.on(
    "request",
    (request) =>
      request
        .url()
        .replace(/^blob:/, "")
        .startsWith(PAGE) || fault(`it loads ${request.url()}`),
  );
  const open = async (path, token = ADMIN) => {
    await page.goto("about:blank");
    await page.goto(`${PAGE}${path}#token=${token}`);
  };
  try {
    await script({ page, open, allow: (pattern) => allowed.push(pattern) });
    assert.equal(await page.locator("main img").count(), 0);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults);
    await shot(page, "failure");
    throw error;
  } finally {
    await browser.close();
  }
}
