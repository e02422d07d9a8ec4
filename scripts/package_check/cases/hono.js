import { Hono } from "hono";
import { bearerAuth } from "hono/bearer-auth";
import { setCookie } from "hono/cookie";
import { cors } from "hono/cors";
import { etag } from "hono/etag";
import { streamText } from "hono/streaming";

const app = new Hono();
app.use(cors(), bearerAuth({ token: "open" }));
app.post("/orders/:id", etag(), async (context) => {
  setCookie(context, "seen", "yes");
  return context.json({ id: context.req.param("id"), ...(await context.req.parseBody()) });
});
app.post("/lines", (context) => streamText(context, (stream) => stream.writeln("one")));

async function post(path, token) {
  const body = new FormData();
  body.set("item", "tea");
  const headers = { authorization: `Bearer ${token}` };
  const response = await app.request(path, { method: "POST", headers, body });
  return [response.status, [...response.headers], await response.text()];
}

export default () =>
  Promise.all([post("/orders/7", "open"), post("/orders/7", "shut"), post("/lines", "open")]);
