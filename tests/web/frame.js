import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { ADMIN, PAGE, button, cairn, eventually, reads, scenario, shot } from "./rig.js";

await scenario(async ({ page, open, allow }) => {
  const main = page.locator("main");
  await page.goto(`${PAGE}/graph`);
  await reads(main, "Sign in");
  await shot(page, "sign-in");
  await page.keyboard.type(ADMIN);
  await page.keyboard.press("Enter");
  await reads(main, "No graph is deployed yet.");
  for (const [path, words] of [
    ["/", "No patrol has joined yet."],
    ["/host?name=cn1", "no patrol of this name has joined"],
    ["/graph?tab=log", "Nothing has been changed yet."],
    ["/explore", "History has no table yet."],
  ]) {
    await page.goto(PAGE + path);
    await reads(main, words);
  }
  await page.keyboard.press("Tab");
  await reads(page.locator(":focus"), "Skip to the content");

  // Another site's page, in the browser that holds the admin's token.
  const other = createServer((_, response) => response.end("<!doctype html>")).listen(0, "127.0.0.1");
  await once(other, "listening");
  const foreign = await page.context().newPage();
  await foreign.goto(`http://127.0.0.1:${other.address().port}/`);
  const outcomes = await foreign.evaluate(
    async ([url, token]) => {
      const body = JSON.stringify({ text: "version = 1" });
      const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
      const tries = [{ mode: "no-cors", credentials: "include" }, { headers }].map((more) =>
        fetch(`${url}/api/v1/deploy`, { method: "POST", body, ...more }),
      );
      const frame = document.body.appendChild(
        Object.assign(document.createElement("iframe"), { src: `${url}/graph?tab=file` }),
      );
      await new Promise((resolve) => frame.addEventListener("load", resolve));
      return [...(await Promise.allSettled(tries)).map((it) => it.status), localStorage.length];
    },
    [PAGE, ADMIN],
  );
  assert.deepEqual(outcomes, ["fulfilled", "rejected", 0]);
  assert.equal(await foreign.frames()[1].locator("#skip").count(), 0);
  assert.deepEqual(cairn("log").log, []);
  await foreign.close();
  other.close();
  other.closeAllConnections();

  await open("/graph?tab=file");
  await button(page, "Deploy").click();
  await button(page.getByRole("dialog"), "Deploy").click();
  await reads(page.locator("h1"), "Graph 1");
  allow(/400/);
  await open("/jobs");
  await reads(main, "history has no job yet");

  allow(/ERR_CONNECTION|ERR_INCOMPLETE|ERR_EMPTY_RESPONSE|503/);
  await open("/");
  await reads(main, "No patrol has joined yet.");
  const ranger = Number(process.env.RANGER_PID);
  process.kill(ranger, "SIGSTOP");
  await reads(page.locator("#offline"), "Disconnected");
  process.kill(ranger, "SIGCONT");
  await page.locator("#offline").waitFor({ state: "hidden" });
  process.kill(ranger, "SIGKILL");
  await reads(page.locator("#offline"), "Disconnected");
  await shot(page, "disconnected");
  const flags = [
    ["ranger", "--listen", process.env.CAIRN_RANGER, "--web", new URL(PAGE).host],
    ["patrol", "--name", "cn1"],
  ];
  const daemons = flags.map((args) => spawn(process.env.CAIRN, args, { stdio: "ignore" }));
  try {
    await reads(page.locator(".tiles"), "Hosts 1 With a value 1");
    assert.ok(await page.locator("#offline").isHidden());
    await button(page, "Sign out").click();
    await page.reload();
    await reads(main, "Sign in");
    allow(/401/);
    await open("/", "0".repeat(32));
    await reads(main, "That token is not valid.");
    await eventually(() => assert.equal(cairn("status").subscriptions, 0));
  } finally {
    daemons.forEach((daemon) => daemon.kill("SIGKILL"));
  }
});
