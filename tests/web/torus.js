import assert from "node:assert/strict";
import { choose, placed, point, setting, settled } from "./marks.js";
import { eventually, reads, region, scenario, shot } from "./rig.js";

await scenario(async ({ page, open }) => {
  const count = async (name, isMeant) => (await placed(page, name)).filter(isMeant).length;
  await open("/fabric?run=random");
  await point(page, "Minimaps", /^Minimap d,a,b\/c/, {});
  await reads(region(page, "Hyperplanes"), "Hyperplanes of d,a,b/c");
  await reads(await point(page, "Minimaps", /^Hyperplane a = 1, e = 0/), /mean .*, deviation .* from .* to /);
  await point(page, "Hyperplanes", /^Hyperplane c = 2, e = 1/, {});
  await reads(region(page, "3D slice"), "3D slice at c = 2, e = 1");
  await point(page, "Hyperplanes", /^Hyperplane c = 0, e = 0/, { modifiers: ["Shift"] });
  await settled(page);
  assert.equal(await count("4D slices", (it) => it.shape === "dot"), 7 * 64);

  await choose(page, "Variance", "Circles");
  assert.ok((await count("Minimaps", (it) => it.shape === "ring")) > 0);
  await choose(page, "4D slices", "Inset");
  await choose(page, "Nodes by", "sent");
  await shot(page, "torus");
  await choose(page, "Their links", "Fifth axis");
  assert.equal(await count("4D slices", (it) => it.shape === "line"), 3 * 64);

  const surface = region(page, "3D slice").getByRole("application");
  const before = await placed(page, "3D slice");
  await surface.dragTo(surface, { sourcePosition: { x: 30, y: 30 }, targetPosition: { x: 150, y: 80 } });
  await eventually(async () => assert.notDeepEqual(await placed(page, "3D slice"), before));
  await reads(await point(page, "3D slice", /^Node /), /sent: [\d,]+/);
  await point(page, "3D slice", /^Node /, {});
  await point(page, "Links", / > /, {});
  await reads(region(page, "History"), `packets on ${setting(page, "link")}`);

  await page.emulateMedia({ colorScheme: "dark" });
  await page.getByRole("link", { name: "Reset" }).click();
  await choose(page, "Code region", "2");
  await choose(page, "Communicator", "Y0");
  assert.equal(await count("4D slices", (it) => it.shape === "dot" && it.paint !== "faded"), 16);
  await choose(page, "Communicator", "All");
  await choose(page, "Compare with", "tiled-4,4,4,4,2,1");
  assert.equal(await region(page, "Minimaps").count(), 2);
  await shot(page, "torus-compared");
});
