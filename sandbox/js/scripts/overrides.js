// The parts of core.js that each kind of guest may replace.

export const overrides = {
  /** Waits for something outside to happen. Returns false if there is nothing to wait for. */
  wait: () => false,
  /** Whether no timer or request is open. */
  isIdle: () => true,
  /** As `wait`, once the entry function has ended. It reports whatever it does not wait for. */
  finish: (succeeded) => false,
  /** Compiles a script of web/, unless that has been done. */
  loadScript: (name) => {},
  /** The time in milliseconds. */
  now: () => 0,
  /** Whether a promise may be rejected with this and have no handler. */
  isExpected: (reason) => false,
  /** Each gives the fields of a `Threw` for a thrown value that it knows. */
  errorDescribers: [],
  /** Whether the run is replaying events of storage format 2. Only a workflow can be. */
  replayingFormat2: () => false,
};

/**
 * Whether to behave as the release that wrote storage format 2 did, so that its runs replay.
 * It asks the host, so call it only on meeting a case whose behaviour has changed.
 */
export const replayingFormat2 = () => overrides.replayingFormat2();
