import assert from "node:assert/strict";
import { VIEWER, button, cairn, eventually, reads, region, scenario, shot } from "./rig.js";

/** The share of a chart's columns in a part of its width that have its first line in them. */
const inked = (chart, from, to) =>
  chart.locator("canvas").evaluate(
    (canvas, [from, to]) => {
      const [left, width] = [Math.round(from * canvas.width), Math.round((to - from) * canvas.width)];
      const { data } = canvas.getContext("2d").getImageData(left, 0, width, canvas.height);
      const columns = new Set();
      for (let at = 0; at < data.length; at += 4)
        if (data[at] < 30 && data[at + 2] > 160 && data[at + 3] > 100) columns.add((at / 4) % width);
      return columns.size / width;
    },
    [from, to],
  );

await scenario(async ({ page, open }) => {
  const answers = [];
  page.on(
    "response",
    (response) => response.url().includes("table=past") && answers.push(response.json().catch(() => null)),
  );
  await open("/host?name=cn1&chart=past/watts&from=2026-01-01&to=2026-01-02");
  const chart = region(page, "past · watts");
  const surface = chart.getByRole("application");
  await eventually(async () =>
    assert.deepEqual(
      [await inked(chart, 0.2, 0.45), await inked(chart, 0.53, 0.61), await inked(chart, 0.7, 0.95)],
      [1, 0, 1],
    ),
  );
  const [box, day] = [await surface.boundingBox(), await answers[0]];
  assert.ok(
    day.series[0].mean.length <= box.width && day.series[0].mean.length > box.width / 2,
    "a point for each pixel at most",
  );
  await reads(region(page, "Memory"), "No data in this range.");

  const hour = (hours) => box.x + 66 + (hours / 24) * (box.width - 72);
  await page.mouse.move(hour(12), box.y + 50);
  await reads(chart.locator(".tip"), "watts: no data");
  await page.mouse.move(hour(5.5), box.y + 50);
  await reads(chart.locator(".tip"), /2026-01-01 05:.* UTC watts: 105$/);
  await page.mouse.down();
  await page.mouse.move(hour(8.5), box.y + 60, { steps: 3 });
  await page.mouse.up();
  await page.waitForURL(/from=2026-01-01T05.*to=2026-01-01T08/);
  await eventually(async () => assert.ok((await answers.at(-1)).step_ms < day.step_ms / 6));
  await page.mouse.move(0, 0);
  await surface.focus();
  await page.keyboard.press("Home");
  await reads(chart.locator(".tip"), "watts: 105");
  for (let step = 0; step < 15; step++) await page.keyboard.press("Shift+ArrowRight");
  await page.keyboard.press("Enter");
  await page.waitForURL(/from=2026-01-01T05.*to=2026-01-01T06/);
  await page.goBack();
  await eventually(async () => assert.match(await page.getByLabel("To, in UTC").inputValue(), /^2026-01-01 08:/));

  await button(page, "Remove past · watts").click();
  await chart.waitFor({ state: "detached" });
  await button(page, "5m").click();
  await reads(region(page, "CPU per core"), /cpu 0 ?[\d.]+%/);
  await reads(region(page, "Memory"), /used ?[\d.,]+ [MG]iB/);
  await reads(region(page, "Network in"), /lo ?[\d.,]+ (Ki|Mi)?B\/s/);
  await reads(region(page, "level · value"), /value ?10$/);

  await button(page, "Start zoom").click();
  await reads(page.locator("main"), "zoom closer: a command by admin (web@127.0.0.1)");
  await reads(region(page, "Spies"), /cpu cn1 running 50 ms zoom closer/);
  // The points that the chart is given next.
  await eventually(async () => {
    const times = await page.evaluate(async () => {
      const { Chart } = await import("/chart.js");
      const { set } = Chart.prototype;
      return new Promise((resolve) => {
        Chart.prototype.set = function (lines, ...rest) {
          if (this.element.ariaLabel === "CPU use")
            resolve(lines[0].points.filter((it) => it.span < 100).map((it) => it.time));
          set.call(this, lines, ...rest);
        };
      }).finally(() => (Chart.prototype.set = set));
    });
    assert.ok(times.length >= 10, `${times}`);
  });
  await shot(page, "host");
  await button(page, "Stop zoom").click();
  await eventually(() => assert.deepEqual(cairn("status").zooms, []));

  await open("/host?name=cn3", VIEWER);
  await reads(page.locator("main"), "listed in the graph, and never joined");
  await reads(region(page, "Memory"), "The host does not answer.");
  assert.ok(await button(page, "Start zoom").isDisabled());
});
