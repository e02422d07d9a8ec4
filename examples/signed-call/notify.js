const bytes = (text) => new TextEncoder().encode(text);

async function sign(text) {
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  const secret = bytes(process.env.HOOK_KEY);
  const key = await crypto.subtle.importKey("raw", secret, algorithm, false, ["sign"]);
  return new Uint8Array(await crypto.subtle.sign("HMAC", key, bytes(text))).toHex();
}

export default async function notify(event) {
  const body = JSON.stringify(event);
  const headers = { "content-type": "application/json", "x-signature": await sign(body) };
  const response = await fetch(`${process.env.HOOK_URL}/events`, { method: "POST", headers, body });
  if (!response.ok) throw `the receiver answered ${response.status}`;
}
