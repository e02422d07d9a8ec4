// The error with which an activity names the wait before its next attempt.

const A_CENTURY_MS = 36525 * 864e5;

export class RetryAfter extends Error {
  name = "RetryAfter";

  constructor(milliseconds, message = `retry after ${milliseconds} ms`) {
    if (!(Number.isFinite(milliseconds) && milliseconds >= 0)) {
      throw new TypeError("RetryAfter takes a number of milliseconds, zero or more.");
    }
    if (milliseconds > A_CENTURY_MS) {
      throw new RangeError(`RetryAfter takes at most 100 years, and got ${milliseconds} ms.`);
    }
    super(message);
    this.milliseconds = milliseconds;
  }
}
