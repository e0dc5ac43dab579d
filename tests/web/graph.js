import assert from "node:assert/strict";
import { MARKUP, VIEWER, button, cairn, eventually, reads, region, scenario, shot } from "./rig.js";

await scenario(async ({ page, open, allow }) => {
  await open("/graph");
  const edge = (name) => page.locator(`[data-edge="${name}"]`);
  await reads(edge("count>level").locator(".rate"), /^(11\.\d|12(\.\d)?)\/s$/);
  await reads(edge("up>history"), /\d+ waiting · 0 lost/);
  await reads(region(page, "Routes"), "past > history 7,201 7,201 0 0 exactly once");

  await page.getByRole("button", { name: /^level,/ }).press("Enter");
  const part = page.locator('section[aria-label^="level:"]');
  await reads(part.getByRole("table"), /cn1 10.*cn2 90|cn2 90.*cn1 10/);
  await part.getByLabel("Where").fill("value < 50");
  await button(part, "Apply").click();
  await reads(part.getByRole("table"), /^time host value( \S+ cn1 10){6,}$/);
  await shot(page, "graph");
  assert.match(page.url(), /part=level.*where=value/);

  await page.getByRole("link", { name: "Spies" }).click();
  await button(page, "Disable mem on cn[1-2]").click();
  await page.getByLabel("Hosts or group").fill("left");
  await button(page.getByRole("dialog"), "Disable").click();
  await reads(region(page, "Spies"), "mem cn1 off");
  await button(page, "Enable mem on cn1").click();
  await page.getByLabel("Every").fill("200ms");
  await shot(page, "switch");
  await page.keyboard.press("Enter");
  await reads(region(page, "Spies"), "mem cn1 running 200 ms command");

  await page.getByRole("link", { name: "File" }).click();
  const [file, first] = [page.getByLabel("The graph file"), cairn("graph").text];
  await reads(region(page, "Check"), "No mistakes.");
  await file.fill(first.replace("mem = {}", "mem = { evry = '2s' }"));
  await page.getByRole("button", { name: /^Line 9: .*did you mean `every`/s }).click();
  assert.match(await file.evaluate((it) => it.value.slice(it.selectionStart, it.selectionEnd)), /^evry/);
  await button(page, "Deploy").click();
  await reads(page.locator("#toasts"), "Nothing has changed");

  // No relay takes these records, and the spool soon overflows.
  const broken = `[spies.flood]\nkind = "sequence"\non = "cn1"\nevery = "20ms"\nrows = 500\nfields = 10\n# ${MARKUP}
[stones.away]\nkind = "bridge"\nfrom = "flood"\nto = "agg1"\nspool = "256KiB"\n[stones.end]\nkind = "filter"\nfrom = "away"\nwhere = "true"
[stones.one]\nkind = "file"\nfrom = "end"\npath = "/dev/null"\n[stones.two]\nkind = "file"\nfrom = "end"\npath = "/dev/null"\n`;
  await file.fill(`${first}\n${broken}`);
  await page.getByRole("link", { name: "Log" }).click();
  await reads(region(page, "Changes"), "admin (web@127.0.0.1) spy enable mem on cn1 every 200ms");
  await page.goBack();
  await reads(region(page, "Check"), "No mistakes.");
  await button(page, "Plan").click();
  await reads(region(page, "Plan"), /flood.*away/);
  assert.equal(cairn("graph").graph, 1);
  await shot(page, "file");
  await button(page, "Deploy").click();
  await button(page.getByRole("dialog"), "Deploy").click();
  await reads(page.locator("h1"), "Graph 2");
  assert.equal(cairn("graph").text, `${first}\n${broken}`);
  await page.getByRole("link", { name: "Picture" }).click();
  await reads(page.locator('.edge.losing[data-edge="away>end"] .account'), /^[1-9].* waiting · [1-9].* lost$/);
  const [label, each] = await edge("away>end").evaluate((it) =>
    [".account", "title"].map((part) => it.querySelector(part).textContent),
  );
  const queues = [...each.matchAll(/: ([\d,]+) waiting/g)].map((found) => Number(found[1].replaceAll(",", "")));
  assert.deepEqual(
    [queues.length, label.split(" ")[0]],
    [2, Math.max(...queues).toLocaleString("en")],
    "two sinks must not double it",
  );
  await page.getByRole("button", { name: /^flood,/ }).click();
  await reads(page.locator("main"), "Paused, since over 1,000 records came in a second.");
  await shot(page, "loss");

  await page.getByRole("link", { name: "File" }).click();
  await button(page, "Roll back").click();
  await button(page.getByRole("dialog"), "Roll back").click();
  await reads(page.locator("h1"), "Graph 3");
  assert.deepEqual([cairn("graph").text, await file.inputValue()], [first, first]);

  allow(/409/);
  await file.fill(`${first}# mine\n`);
  cairn("deploy", "graph.toml", "--canary", "cn1");
  cairn("rollback");
  await reads(page.locator("main"), /Graph \d has been deployed meanwhile/);
  await button(page, "Deploy").click();
  await button(page.getByRole("dialog"), "Deploy").click();
  await reads(page.locator("#toasts"), "has been deployed meanwhile");
  assert.deepEqual([cairn("graph").text, await file.inputValue()], [first, `${first}# mine\n`]);

  await open("/graph?tab=file", VIEWER);
  await eventually(async () =>
    assert.ok((await button(page, "Deploy").isDisabled()) && (await button(page, "Roll back").isDisabled())),
  );
});
