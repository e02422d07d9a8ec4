import OpenAI from "openai";

const client = new OpenAI({ baseURL: `${process.env.MOCK}/openai` });
const request = { model: "mock", messages: [{ role: "user", content: "Hello" }] };

export default async (isTimed) => {
  const whole = await client.chat.completions.create(request);
  if (isTimed) return whole.id;
  const pieces = [];
  const stream = client.chat.completions.stream(request);
  stream.on("content", (text) => pieces.push(text));
  const streamed = await stream.finalContent();
  const refused = await client.models.retrieve("absent").catch((error) => error);
  return [whole.choices, pieces, streamed, refused.constructor.name, refused.status];
};
