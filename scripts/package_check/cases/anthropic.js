import Anthropic from "@anthropic-ai/sdk";

const client = new Anthropic({ baseURL: `${process.env.MOCK}/anthropic` });
const request = { model: "mock", max_tokens: 9, messages: [{ role: "user", content: "Hello" }] };

export default async () => {
  const whole = await client.messages.create(request);
  const pieces = [];
  const stream = client.messages.stream(request).on("text", (text) => pieces.push(text));
  return [whole.content, await stream.finalText(), pieces];
};
