// Points at the marks of the fabric view's canvases, as a user does by eye.

import { eventually, region } from "./rig.js";

/** Waits until the view has answered the last choice, and painted it. */
export async function settled(page) {
  await page.locator('.sides[aria-busy="false"]').waitFor();
  await page.evaluate(() => new Promise((done) => setTimeout(() => requestAnimationFrame(done), 150)));
}

/** The marks of a panel, with where they were painted. */
export function placed(page, name) {
  return region(page, name)
    .first()
    .evaluate(async (element) => {
      const { Panel } = await import("/fabric-panel.js");
      const { paint } = Panel.prototype;
      return new Promise((done) => {
        Panel.prototype.paint = function (...where) {
          paint.apply(this, where);
          if (this.element !== element) return;
          Panel.prototype.paint = paint;
          done(this.placed.map(({ mark, x, y, farX, farY }) => ({ ...mark, x: (x + farX) / 2, y: (y + farY) / 2 })));
        };
        dispatchEvent(new Event("theme"));
      });
    });
}

/** Moves the pointer to the last mark whose tooltip matches. With options for a click, it clicks there. */
export async function point(page, name, pattern, click) {
  await settled(page);
  const isMeant = ({ shape, text }) => !["text", "caption"].includes(shape) && pattern.test(text ?? "");
  const { x, y } = await eventually(async () => ({ ...(await placed(page, name)).findLast(isMeant).valueOf() }));
  const surface = region(page, name).first().getByRole("application");
  await (click ? surface.click({ position: { x, y }, ...click }) : surface.hover({ position: { x, y } }));
  return surface.locator(".tip");
}

export const setting = (page, name) => new URL(page.url()).searchParams.get(name);

export async function choose(page, label, option) {
  await page.getByRole("combobox", { name: label, exact: true }).selectOption({ label: option });
  await settled(page);
}
