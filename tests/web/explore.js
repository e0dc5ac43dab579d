import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { MARKUP, VIEWER, button, reads, region, scenario, shot } from "./rig.js";

await scenario(async ({ page, open, allow }) => {
  await open("/explore", VIEWER);
  const run = async (sql) => {
    await page.getByLabel("SQL").fill(sql);
    await page.keyboard.press("Control+Enter");
  };
  const table = page.getByRole("table");
  await page.getByText("level", { exact: true }).click();
  await button(page, "Try level").click();
  await reads(table, /t host value \S+ cn/);

  await run("SELECT bucket(time, '1h') AS hour, host, avg(watts) AS watts FROM past WHERE host = 'cn1' GROUP BY 1, 2");
  await reads(region(page, "20 rows"), "2026-01-01T09:00:00Z cn1 109 2026-01-01T14:00:00Z cn1 114");
  const chart = region(page, "watts");
  await chart.getByRole("application").press("End");
  await reads(chart.locator(".tip"), "2026-01-01 23:00:00 UTC cn1: 123");
  await chart.getByRole("application").hover();
  await reads(chart.locator(".tip"), "cn1: no data");
  await shot(page, "explore");

  await run(`SELECT bucket(time, '1h') AS hour, 'n' || n.value AS node, avg(watts) * n.value AS load
             FROM past, json_each('[1,2,3,4,5,6,7,8,9,10,11,12]') n WHERE host = 'cn1' GROUP BY 1, 2`);
  const strips = region(page, "load");
  await reads(strips.locator(".legend"), "0 1,500");
  await page.mouse.move(0, 0);
  for (const key of ["End", "ArrowDown", "ArrowDown"]) await strips.getByRole("application").press(key);
  await reads(strips.locator(".tip"), "n3: 369");
  await shot(page, "strips");

  await run(`SELECT note AS "${MARKUP}", 9007199254740993 AS big, watts FROM past WHERE host = 'other'`);
  await reads(table, `${MARKUP} big watts ${MARKUP} 9007199254740993 null`);
  await reads(region(page, "big"), MARKUP);
  await page.reload();
  await reads(table, "9007199254740993");
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download CSV").click()]);
  assert.equal(readFileSync(await download.path(), "utf8"), `"${MARKUP}",big,watts\n"${MARKUP}",9007199254740993,\n`);

  await run("SELECT * FROM past WHERE watts < 0");
  await reads(page.locator("main"), "The query gives no row.");
  allow(/400/);
  await run("SELECT * FROM pats");
  await reads(page.getByRole("alert").last(), "did you mean `past`?");
});
