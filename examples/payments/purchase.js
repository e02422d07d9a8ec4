import { postFirmly as post } from "pay:orders/flow";
import { approveSubmit } from "pay:orders-obelisk-ext/people";

const NEEDS_APPROVAL = 100_00;

function awaitApproval(cents) {
  const race = obelisk.createJoinSet({ name: "approval" });
  const deadline = race.submitDelay({ days: 2 });
  approveSubmit(race, cents);
  try {
    const approval = race.joinNext(); // throws if the answer is an err
    if (race.lastId === deadline) throw "nobody approved it in time";
    console.log(`Approved by ${approval.by}`);
  } finally {
    race.close();
  }
}

function release(hold) {
  try {
    post(`/holds/${hold}/void`, {});
  } catch (error) {
    if (!error.cancelled) throw error;
    release(hold); // the cancellation came just before this call, and comes only once
  }
}

export default function purchase(cents) {
  let hold;
  try {
    hold = post("/holds", { cents });
    if (cents >= NEEDS_APPROVAL) awaitApproval(cents);
    return post(`/holds/${hold}/capture`, {});
  } catch (error) {
    if (hold) release(hold);
    throw error.value?.permanent_refusal ?? error;
  }
}
