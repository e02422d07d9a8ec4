export default async function post(path, body) {
  const { PAYMENTS_URL, PAYMENTS_KEY, STELE_EXECUTION_ID } = process.env;
  const response = await fetch(PAYMENTS_URL + path, {
    method: "POST",
    headers: {
      authorization: `Bearer ${PAYMENTS_KEY}`, // a placeholder here; the real key on the wire
      "idempotency-key": STELE_EXECUTION_ID, // the same for every attempt
      "content-type": "application/json",
    },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10_000),
  });
  if (response.status === 429) {
    throw new RetryAfter(1000 * (Number(response.headers.get("retry-after")) || 1));
  }
  if (response.status >= 500) throw "unavailable";
  if (!response.ok) throw { permanent_refusal: await response.text() };
  return (await response.json()).id;
}
