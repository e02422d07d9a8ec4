import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";

const model = createOpenAI({ baseURL: `${process.env.MOCK}/openai` }).chat("mock");

export default async () => {
  const whole = await generateText({ model, prompt: "Hello" });
  const pieces = [];
  const stream = streamText({ model, prompt: "Hello" });
  for await (const text of stream.textStream) pieces.push(text);
  return [whole.text, pieces, await stream.finishReason];
};
