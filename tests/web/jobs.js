import assert from "node:assert/strict";
import { MARKUP, button, cairn, eventually, reads, region, scenario, shot } from "./rig.js";

await scenario(async ({ page, open }) => {
  await open("/jobs");
  const list = page.getByRole("table");
  await reads(list, new RegExp(` ${MARKUP.replace(/[()]/g, "\\$&")} running 1 .* 41 .* exit 0 2 `));
  await button(page, "Nodes").click();
  await reads(list, /Energy 41 /);
  await shot(page, "jobs");
  await page.getByLabel("Account").fill("nobody's");
  await button(page, "Filter").click();
  await reads(page.locator("main"), "No job runs, and none has ended in that time.");
  await page.goBack();

  await page.getByRole("link", { name: "41" }).click();
  await reads(page.locator("h1"), "Job 41: ended with exit code 0");
  await reads(region(page, "Report"), `account ${MARKUP}`);
  await reads(region(page, "Report"), "complete, from 2 of 2 nodes");
  const io = region(page, "I/O");
  await reads(io, "Many small writes: 5000 of the 5000 writes");
  await reads(io.getByRole("table"), `${MARKUP.replaceAll("/", " ")} 0 B 0 313 KiB 5,000 5,000`);
  const timeline = io.getByRole("application");
  await timeline.focus();
  await eventually(async () => {
    await timeline.press("ArrowDown");
    await timeline.press("ArrowLeft");
    assert.match(await io.locator(".tip").innerText(), /^dd \d+, .* into the run\s+write: /);
  });
  await reads(region(page, "Memory, whole node"), /cn1 ?cn2/);
  await shot(page, "job");
  await timeline.press("+");
  await button(io, "The whole run").click();

  await page.getByRole("link", { name: "Jobs" }).click();
  await page.getByRole("link", { name: MARKUP }).click();
  await reads(page.locator("h1"), `Job ${MARKUP}: running`);
  await reads(region(page, "I/O"), "No traced I/O has come.");
  await button(page, "Start zoom").click();
  await eventually(() =>
    assert.deepEqual(
      cairn("status").zooms.map((it) => it.host),
      ["cn2"],
    ),
  );
});
