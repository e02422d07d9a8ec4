import OpenAI from "openai";
import { activity, emit, workflow } from "stele";
import { z } from "zod";

const client = new OpenAI();
const options = {
  input: z.string(),
  env: ["OPENAI_BASE_URL"],
  allowedHosts: [
    {
      pattern: "http://127.0.0.1:*",
      methods: ["POST"],
      secrets: ["OPENAI_API_KEY"],
      replaceIn: ["headers"],
    },
  ],
};

function request(content: string) {
  return { model: "mock", messages: [{ role: "user" as const, content }] };
}

export const ask = activity(options, async (question) => {
  const completion = await client.chat.completions.create(request(question));
  return completion.choices[0].message.content;
});

export const stream = activity(options, async (question) => {
  const answer = client.chat.completions.stream(request(question));
  answer.on("content", (text) => emit(text));
  await answer.done();
});

export const chat = workflow({ input: z.string() }, async (text) => `${await ask(text)} unsaved`);
