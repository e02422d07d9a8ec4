// Checks the arguments of setTimeout and setInterval.

/** A timer's delay in milliseconds. A negative one is already due, and Infinity never is. */
export function delayOf(delay) {
  const ms = typeof delay === "object" && delay !== null ? NaN : Number(delay);
  if (Number.isNaN(ms)) {
    const given = typeof delay === "number" ? delay : JSON.stringify(delay);
    throw new TypeError(`A timer's delay must be a number of milliseconds, and this is ${given}.`);
  }
  return Math.min(Math.max(ms, 0), Number.MAX_VALUE);
}

export function requireCallback(callback) {
  if (typeof callback !== "function") throw new TypeError("A timer's callback must be a function.");
}
