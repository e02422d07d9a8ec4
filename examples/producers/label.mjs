// Invokes a step of examples/saga through `stele serve`, and prints its outcome. Needs Node 18.
const { STELE_URL = "http://127.0.0.1:3000", STELE_API_TOKEN } = process.env;

const response = await fetch(`${STELE_URL}/v1/executions?follow=true`, {
  method: "POST",
  headers: {
    "content-type": "application/json",
    ...(STELE_API_TOKEN && { authorization: `Bearer ${STELE_API_TOKEN}` }),
  },
  body: JSON.stringify({ ffqn: "shop:orders/steps.print-label", params: [6] }),
});
const outcome = await response.json();
console.log(JSON.stringify(outcome));
process.exitCode = "ok" in outcome ? 0 : 1;
