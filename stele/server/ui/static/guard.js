// Ignores double clicks, and clicks on a button that has just moved or changed its meaning.
// This is not a module, so that it runs before the page is first painted.
const guard = (() => {
  const SETTLE_MS = 500; // longer than a double click, or than it takes to notice a change
  const SAME_PLACE_PX = 6;
  const BUTTONS = 'form[method="post"] button';
  const CONTROLS = `${BUTTONS}, form[method="post"] label.check`;

  const movedAt = new WeakMap(); // when a button last appeared, moved or ignored a click
  const changedAt = new WeakMap(); // when a button last came to do something else
  // A link or a form led here, so the second half of a double click may be on its way.
  let arrivedAt = document.referrer ? Infinity : -Infinity;
  let sentAt = -Infinity; // Infinity while a form waits for its answer
  let pressedAt = null; // when the key or the pointer that is now down went down
  let lastClick = { at: -Infinity };
  let hasTyped = false; // since a form was sent
  let isForwarded = false; // a label's click was let through, and comes again for its checkbox
  let timer;

  const buttons = () => [...document.querySelectorAll(BUTTONS)];
  const isNear = (a, b) => Math.hypot(a.x - b.x, a.y - b.y) <= SAME_PLACE_PX;
  const timeOf = (times, button) => times.get(button) ?? -Infinity;

  /** Identify what a button does, ignoring the id that its form offers for a new execution. */
  function meaning(button) {
    const url = new URL(button.form.getAttribute("action"), location);
    url.searchParams.delete("new");
    return `${button.textContent} ${url}`;
  }

  /** The time from which a pointer's click on a button counts. */
  function readyAt(button) {
    return SETTLE_MS + Math.max(arrivedAt, sentAt, timeOf(movedAt, button), timeOf(changedAt, button));
  }

  /** Dim the buttons that would ignore a click, until they would not. */
  function showReadiness() {
    const now = performance.now();
    let next = Infinity;
    for (const button of buttons()) {
      const ready = readyAt(button);
      button.ariaDisabled = ready > now ? "true" : null;
      if (ready > now) next = Math.min(next, ready);
    }
    clearTimeout(timer);
    if (next < Infinity) timer = setTimeout(showReadiness, Math.ceil(next - now));
  }

  function isDeliberate(event, control, at) {
    if (event.detail > 0) return at >= readyAt(control);
    // From the keyboard or a screen reader. Typing shows that the next Enter is a new one.
    const lastSent = hasTyped && sentAt < Infinity ? -Infinity : sentAt;
    return at >= SETTLE_MS + Math.max(lastSent, timeOf(changedAt, control));
  }

  function onClick(event) {
    if (isForwarded) {
      isForwarded = false;
      if (event.target.matches("input")) return;
    }
    const control = event.target.closest(CONTROLS);
    const at = pressedAt ?? event.timeStamp;
    pressedAt = null;

    let isSecond = false;
    if (event.detail > 0) {
      const isSoon = at - lastClick.at < SETTLE_MS && isNear(event, lastClick);
      isSecond = isSoon && Boolean(control || lastClick.control);
      lastClick = { at, control, x: event.x, y: event.y };
    }
    if (isSecond || (control && !isDeliberate(event, control, at))) {
      event.preventDefault();
      event.stopPropagation();
      // The next click would be a second one too, so the button stays dimmed.
      if (control && event.detail > 0) movedAt.set(control, performance.now());
      showReadiness();
    } else {
      isForwarded = event.target.matches("label.check");
    }
  }

  function onKeyDown(event) {
    if (!event.repeat) pressedAt = event.timeStamp;
    else if (event.key === "Enter" && !event.target.matches("textarea")) event.preventDefault();
  }

  function arrive() {
    if (arrivedAt === Infinity) arrivedAt = performance.now();
    showReadiness();
  }

  addEventListener("click", onClick, true);
  addEventListener("keydown", onKeyDown, true);
  addEventListener("input", () => (hasTyped = true), true);
  addEventListener("submit", () => (hasTyped = false), true);
  addEventListener("pointerdown", (event) => (pressedAt = event.timeStamp), true);
  // A press that ends without a click must not date a later click that has no press.
  for (const type of ["keyup", "pointercancel"]) {
    addEventListener(type, () => setTimeout(() => (pressedAt = null)), true);
  }
  addEventListener("DOMContentLoaded", arrive);

  return {
    /** Run a function that changes the page, and hold back the buttons that it moves or alters. */
    redraw(change) {
      const snapshot = (button) => ({ place: button.getBoundingClientRect(), does: meaning(button) });
      const before = new Map(buttons().map((button) => [button, snapshot(button)]));
      change();
      const now = performance.now();
      for (const button of buttons()) {
        const was = before.get(button);
        const is = snapshot(button);
        if (!was || !isNear(was.place, is.place)) movedAt.set(button, now);
        if (was && was.does !== is.does) changedAt.set(button, now);
      }
      showReadiness();
    },

    /** Hold back every button until `sent` is called. */
    sending() {
      sentAt = Infinity;
      showReadiness();
    },

    sent() {
      sentAt = performance.now();
      showReadiness();
    },
  };
})();
