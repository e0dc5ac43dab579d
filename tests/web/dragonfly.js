import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { choose, placed, point, setting, settled } from "./marks.js";
import { button, reads, region, scenario, shot } from "./rig.js";

await scenario(async ({ page, open }) => {
  await open("/");
  await reads(page.locator("main"), /dragonfly, 8,928 directed links.*Simulated data/);
  await reads(await point(page, "Groups", /^From group 0 to group 2/), "48 links, 0 with no data");
  await point(page, "Groups", /^From group 0 to group 2/, {});
  await reads(region(page, "Routers"), "The routers of groups 0 and 2");
  await point(page, "Routers", /\(2:5:15\), green/, {});
  await reads(region(page, "Links"), "The links of c5-0c2s15a0");
  await point(page, "Links", /^black/, {});
  await reads(region(page, "History"), `stall_ratio on ${setting(page, "link")}`);
  await shot(page, "dragonfly");

  await choose(page, "Field", "packets");
  const highest = async () => (await page.locator(".legend").first().innerText()).replace(/\s+/g, " ");
  const last = await highest();
  await page.getByRole("slider", { name: "Time", exact: true }).press("Home");
  await reads(page.locator(".sides"), "at 2026-01-01T00:00:10Z");
  assert.notEqual(await highest(), last);
  const before = (await placed(page, "Groups")).map((it) => it.paint);
  await choose(page, "Of several links", "Mean");
  assert.notDeepEqual(
    (await placed(page, "Groups")).map((it) => it.paint),
    before,
  );

  await page.reload();
  await reads(region(page, "History"), "packets on ");
  const [file] = await Promise.all([page.waitForEvent("download"), button(page, "Save SVG").click()]);
  assert.match(await readFile(await file.path(), "utf8"), /^<svg[^]*The links of c5-0c2s15a0/);

  await page.getByRole("link", { name: "Reset" }).click();
  await settled(page);
  for (const key of ["ArrowRight", "ArrowRight", "Enter"])
    await region(page, "Groups").getByRole("application").press(key);
  await reads(region(page, "Routers"), "The routers of groups 1 and 0");
});
