// Has the receives that may have been abandoned give way to those that the code waits for.

import { stringify } from "stele:json";
import { live, openReceives, state, unseen } from "stele:turns/state";

const MAY_BE_USED =
  "It settled a promise that had lost a race, and nothing awaited that again. Race the " +
  "receive itself, so that it takes no message once it has lost.";

/** Queues what may return a message, which the turn's receives must find in its place. */
export function sendBeforeReceives(operation) {
  const first = state.unsent.findIndex((item) => live.get(item)?.name === "receive");
  state.unsent.splice(first < 0 ? state.unsent.length : first, 0, stringify(operation));
}

/** Returns a message to the inbox or, if that might deliver it twice, has it rejected. */
function giveUp(receive) {
  const { number, holder } = receive;
  const mayBeUsed = holder !== undefined;
  sendBeforeReceives(["put_back", number, mayBeUsed ? MAY_BE_USED : null]);
  receive.isPassedOn = !mayBeUsed;
  unseen.delete(receive);
}

/** Leaves each receive that may belong to a loser only the names that no later one wants. */
function shareNames() {
  const taken = new Set();
  const doubted = [];
  for (const receive of openReceives) {
    if (receive.mayBeAbandoned) doubted.push(receive);
    else {
      receive.listenFor(receive.names);
      for (const name of receive.names) taken.add(name);
    }
  }
  // Those that began between the same two races keep their order.
  doubted.sort((first, second) => second.beganAt - first.beganAt);
  let peers = [];
  for (const receive of doubted) {
    if (peers[0]?.beganAt !== receive.beganAt) {
      for (const name of peers.flatMap((peer) => peer.names)) taken.add(name);
      peers = [];
    }
    peers.push(receive);
    receive.listenFor(receive.names.filter((name) => !taken.has(name)));
  }
}

/** Call this as a turn ends. */
export function reviewReceives() {
  shareNames();
  for (const holding of unseen) {
    const wantsIt = (receive) =>
      receive.heard.includes(holding.messageName) &&
      (!receive.mayBeAbandoned || receive.beganAt >= holding.answeredAt);
    if (holding.isAbandoned && [...openReceives].some(wantsIt)) giveUp(holding);
  }
}

/** Gives up the messages that nothing has read, as the run ends. */
export function giveUpUnseen() {
  for (const receive of unseen) giveUp(receive);
}
