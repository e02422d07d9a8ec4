// Math.random, seeded by the host. In a workflow, the seed is the same on every replay.

import { callHost } from "stele:core";

// Seeded at the first draw, so no two runs that start from one image draw alike.
let state;
function draw() {
  state ??= new Uint32Array(Uint8Array.fromBase64(callHost("entropy", 16)).buffer);
  // sfc32: three words of chaos and a counter.
  const next = (state[0] + state[1] + state[3]++) >>> 0;
  state[0] = state[1] ^ (state[1] >>> 9);
  state[1] = state[2] * 9;
  state[2] = ((state[2] << 21) | (state[2] >>> 11)) + next;
  return next;
}

export const seededRandom = () => ((draw() >>> 5) * 2 ** 26 + (draw() >>> 6)) / 2 ** 53;
