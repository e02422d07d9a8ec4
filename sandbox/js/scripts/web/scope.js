// The small globals that describe the function's surroundings.
"use strict";
({ threw }) => ({
  self: globalThis,
  navigator: Object.freeze({ userAgent: "Stele" }),
  reportError: (error) => void threw(error),
  refuseHandler() {
    throw new TypeError(
      "onerror, onunhandledrejection and onrejectionhandled are not supported: " +
        "an error that nothing catches ends the run.",
    );
  },
});
