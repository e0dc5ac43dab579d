// Builds elements. Text is only ever added as text, and the server's policy forbids the other way.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes One that is a function, such as `onclick`, is a listener.
 * @param {(Child | Child[])[]} children
 */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    } else if (value !== null && value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  fill(element, ...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces an element's children. If the keyboard was on one of them, it goes to the new one like it.
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function fill(element, ...children) {
  const focused =
    element.contains(document.activeElement) && element !== document.activeElement ? document.activeElement : null;
  const content = document.createDocumentFragment();
  children.flat().forEach((child) => child && content.append(child));
  element.replaceChildren(content);
  if (focused) {
    const name = (/** @type {Element} */ it) =>
      it.getAttribute("aria-label") ?? it.getAttribute("href") ?? it.textContent;
    const twin = element.contains(focused)
      ? focused
      : [...element.querySelectorAll(focused.tagName)].find((it) => name(it) === name(focused));
    if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
  }
}

/** Says that something is empty or loading. @param {string} text */
export const state = (text) => h("p", { class: "state" }, text);

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const problem = (error) => h("p", { class: "problem", role: "alert" }, reason(error));

/** @param {string} title @param {(Child | Child[])[]} children */
export const card = (title, ...children) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);

/** @param {string} text @param {HTMLElement} control */
export const labelled = (text, control) => h("label", {}, text, control);

/**
 * @param {string} name What a screen reader calls it.
 * @param {(string | [string, string])[]} options Values, or values and their texts.
 * @param {string | null} chosen
 */
export function select(name, options, chosen = null) {
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  return h(
    "select",
    { "aria-label": name },
    pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

/** A row of controls that Enter submits. @param {() => unknown} submit @param {(Child | Child[])[]} children */
export function form(submit, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { class: "row", onsubmit }, ...children);
}

/** A note in the corner. One about a failure stays until it is closed. @param {string} text */
export function toast(text, isFailure = false) {
  const note = h("div", { class: "card" }, h("p", { class: isFailure && "bad" }, text));
  note.append(h("button", { class: "plain", "aria-label": "Close", onclick: () => note.remove() }, "✕"));
  document.querySelector("#toasts")?.append(note);
  if (!isFailure) setTimeout(() => note.remove(), 8000);
}

/**
 * A button whose work takes a while, and cannot be started twice.
 * @param {string} text
 * @param {() => Promise<unknown>} work
 * @param {Attributes} attributes
 */
export function action(text, work, attributes = {}) {
  const onclick = async () => {
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    await work().catch((/** @type {unknown} */ error) => toast(reason(error), true));
    button.ariaBusy = null;
  };
  const button = h("button", { type: "button", onclick, ...attributes }, text);
  return button;
}

/**
 * Asks before a change.
 * @param {string} title
 * @param {string} verb The text of the button that agrees.
 * @param {(Child | Child[])[]} children
 * @returns {Promise<boolean>}
 */
export function confirmed(title, verb, ...children) {
  const dialog = h("dialog", { "aria-label": title });
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = h("div", { class: "row end" }, cancel, h("button", { class: "primary", value: "yes" }, verb));
  dialog.append(h("form", { method: "dialog", class: "stack" }, h("h2", {}, title), ...children, buttons));
  const opener = document.activeElement?.ariaLabel;
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      // A table may have replaced the button meanwhile.
      if (opener) [...document.querySelectorAll("button")].find((it) => it.ariaLabel === opener)?.focus();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/** Has the browser save a file. @param {Blob} file @param {string} name */
export function download(file, name) {
  const href = URL.createObjectURL(file);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
