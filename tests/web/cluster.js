import assert from "node:assert/strict";
import { MARKUP, button, cairn, eventually, pixel, reads, region, scenario, shot } from "./rig.js";

await scenario(async ({ page, open }) => {
  cairn("zoom", "start", "closer", "--on", "cn1");
  await open("/");
  assert.ok(!page.url().includes("token"), "the token must not stay in the address");
  const [tiles, map] = [page.locator(".tiles"), page.getByRole("application")];
  await reads(tiles, /Hosts 3 With a value 2 Mean [\d.]+% Silent 1 With alerts 1 Zoomed 1/);
  await reads(region(page, "Alerts"), "cn2 hot");
  await reads(region(page, "Silent"), "cn3 never joined");
  await reads(region(page, "Zooms"), "cn1 closer");

  await page.getByLabel("Colour by").selectOption("Another field");
  await page.getByLabel("Stream").selectOption("level");
  await reads(region(page, "Highest"), "cn2 90 cn1 10");
  await reads(page.locator(".legend"), "0 100");
  // Viridis at 0.1 and 0.9, the ground of a silent host, a zoom's dot and an alert's corner.
  const expected = [
    [10, 10, 72, 36, 117],
    [114, 10, 189, 223, 42],
    [218, 10, 236, 238, 242],
    [8, 92, 255, 255, 255],
    [200, 4, 232, 71, 28],
  ];
  await eventually(async () => {
    for (const [x, y, ...rgb] of expected) {
      const found = await pixel(map.locator("canvas"), x, y);
      assert.ok(
        rgb.every((part, at) => Math.abs(part - found[at]) <= 3),
        `${found} at ${x}, ${y}`,
      );
    }
  });
  await shot(page, "cluster");
  await page.getByLabel("Theme").selectOption("dark");
  await eventually(async () => assert.deepEqual(await pixel(map.locator("canvas"), 218, 10), [38, 43, 52, 255]));
  await shot(page, "cluster-dark");

  await page.getByLabel("Hosts or group").fill("left");
  await page.keyboard.press("Enter");
  await reads(tiles, "Hosts 1 With a value 1 Mean 10 ");
  await page.getByLabel("Job").fill(MARKUP);
  await button(page, "Filter").click();
  await reads(map, "No host matches.");
  await page.getByLabel("Hosts or group").fill("");
  await button(page, "Filter").click();
  await reads(tiles, "Hosts 1 With a value 1 Mean 90 ");
  await page.reload();
  await reads(tiles, "Hosts 1 With a value 1 Mean 90 ");
  await open("/?stream=level&field=value&job=41");
  await reads(tiles, "Hosts 2 With a value 2 Mean 50 ");

  await map.focus();
  await page.keyboard.press("End");
  await reads(page.locator(".tip"), /^cn2 90, .* ago alert hot since 20/);
  await reads(page.locator(".tip"), `job ${MARKUP}`);
  await page.keyboard.press("Enter");
  await reads(page.locator("h1"), "cn2");
  await page.goBack();
  await reads(tiles, "Hosts 2 With a value 2");

  const subscriptions = (count) => eventually(() => assert.equal(cairn("status").subscriptions, count));
  const hide = (hidden) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, hidden);
  await subscriptions(1);
  await hide(true);
  await subscriptions(0);
  await hide(false);
  await subscriptions(1);
  const others = await Promise.all([1, 2, 3, 4].map(() => page.context().newPage()));
  for (const [at, other] of others.entries()) {
    await other.goto(page.url());
    await reads(other.locator("main"), at < 3 ? "With a value 2" : "Close or hide another of its windows.");
  }
  await page.goto("about:blank");
  await reads(others[3].locator("main"), "With a value 2");
  await Promise.all(others.map((other) => other.close()));
  await subscriptions(0);
});
