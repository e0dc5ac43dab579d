import assert from "node:assert/strict";
import { button, eventually, reads, region, scenario, shot } from "./rig.js";

await scenario(async ({ page, open }) => {
  await open("/");
  await reads(page.locator(".tiles"), /Hosts 1 With a value 1 Mean [\d.]+%/);
  await reads(region(page, "CPU per core"), /%/);
  await reads(region(page, "Memory"), /total ?[\d.,]+ [MGT]iB/);
  await button(page, "Start zoom").click();
  await reads(region(page, "Zooms"), "here closer");
  await shot(page, "alone");
  await page.getByRole("link", { name: "Graph" }).click();
  await reads(page.locator('[data-edge="mem>history"] .rate'), /^[\d.]+\/s$/);
  await shot(page, "alone-graph");

  await page.setViewportSize({ width: 420, height: 800 });
  for (const name of ["Explore", "Cluster"]) {
    await page.getByRole("link", { name }).click();
    await reads(page.locator("main"), name === "Explore" ? "Download CSV" : "Add a chart");
    await eventually(async () =>
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide`),
    );
  }
  await shot(page, "narrow");

  const texts = await page.evaluate(async () => {
    const { quantity } = await import("/format.js");
    const cases = [
      [1536, "bytes"],
      [3 * 2 ** 20, "bytes/s"],
      [5_400_000, "ms"],
      [1990, "ms/s"],
      [0.00025, "s"],
      [2.5e6, "1/s"],
      [4.2e6, "J"],
      [1e-9, "W"],
      [0, "%"],
      [null, "%"],
    ];
    return cases.map((it) => quantity(...it));
  });
  assert.deepEqual(texts, [
    "1.5 KiB",
    "3 MiB/s",
    "1.5 h",
    "1,990 ms/s",
    "250 µs",
    "2.5M/s",
    "4.2M J",
    "1.00e-9 W",
    "0%",
    "–",
  ]);
});
