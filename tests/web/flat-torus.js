import assert from "node:assert/strict";
import { placed, point, settled } from "./marks.js";
import { reads, region, scenario, shot } from "./rig.js";

await scenario(async ({ page, open }) => {
  await open("/");
  await point(page, "Minimaps", /^Minimap z,x,y/, {});
  await reads(region(page, "Projection"), "Projection z,x,y");
  assert.equal((await placed(page, "Projection")).filter((it) => it.shape === "line").length, 128 + 96);
  await shot(page, "flat-torus");
  await page.getByLabel("From value").fill("1e9");
  await page.getByLabel("From value").press("Enter");
  await settled(page);
  assert.ok((await placed(page, "Projection")).every((it) => it.shape !== "line" || it.paint === "faded"));
});
