import { activity } from "stele";

const RS256 = { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256" };

export const sign = activity(async (privateKey: number[]) => {
  const bytes = new Uint8Array(privateKey);
  const key = await crypto.subtle.importKey("pkcs8", bytes, RS256, false, ["sign"]);
  const signature = await crypto.subtle.sign(RS256, key, new TextEncoder().encode("claims"));
  return [...new Uint8Array(signature)];
});

export const formatDays = activity((count: number) =>
  Array.from({ length: count }, (_, day) =>
    new Date(day * 86_400_000).toLocaleDateString("de-DE", {
      dateStyle: "long",
      timeZone: "Europe/Berlin",
    }),
  ),
);
