async function isSigned(request) {
  const signature = request.headers.get("x-signature") ?? "";
  if (!/^[0-9a-f]{64}$/i.test(signature)) return false;
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  const secret = new TextEncoder().encode(process.env.HOOK_KEY);
  const key = await crypto.subtle.importKey("raw", secret, algorithm, false, ["verify"]);
  return crypto.subtle.verify("HMAC", key, Uint8Array.fromHex(signature), await request.bytes());
}

export default async function receive(request) {
  if (!(await isSigned(request))) return new Response("bad signature\n", { status: 401 });
  const event = await request.json();
  if (typeof event?.id !== "string") return new Response("an event needs an id\n", { status: 422 });
  // Senders deliver an event more than once. Under its own id, it starts one workflow.
  const id = `event-${event.id}`;
  try {
    obelisk.schedule(id, "hooks:in/flow.fulfil", [event.order]);
  } catch (refusal) {
    return new Response(`${refusal.message}\n`, { status: 422 });
  }
  return Response.json({ id }, { status: 202 });
}
