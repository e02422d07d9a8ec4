import { SignJWT, exportJWK, importJWK, importPKCS8, jwtVerify } from "jose";

export default async () => {
  const key = await importPKCS8(process.env.RSA_KEY, "RS256", { extractable: true });
  const token = await new SignJWT({ sub: "ada" }).setProtectedHeader({ alg: "RS256" }).sign(key);
  const { kty, n, e } = await exportJWK(key);
  const publicKey = await importJWK({ kty, n, e }, "RS256");
  const { payload } = await jwtVerify(token, publicKey);
  const forged = await jwtVerify(token.replace(".ey", ".ez"), publicKey).catch(({ code }) => code);
  return [token, payload, forged];
};
