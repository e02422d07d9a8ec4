// A chat that lasts for days, and streams each answer to its sender as the model writes it.
//
//   npm install && OPENAI_API_KEY=… stele dev .
//   curl -N http://127.0.0.1:9090/chat/first -d "What is a stele?"
//
// Anyone who can reach the webhook can use any chat. Check who is asking before you publish it.
import OpenAI from "openai";
import { activity, continueAsNew, emit, Failed, PermanentError, receive, setState } from "stele";
import { webhook, workflow } from "stele";
import { z } from "zod";

const BASE_URL = "${OPENAI_BASE_URL:-https://api.openai.com/v1}";
const TURNS_PER_RUN = 50;
const REMEMBERED_MESSAGES = 40;

const Transcript = z.array(z.object({ role: z.enum(["user", "assistant"]), content: z.string() }));

export const ask = activity(
  {
    input: Transcript,
    output: z.string(),
    retries: 3,
    env: { OPENAI_BASE_URL: BASE_URL, MODEL: "${MODEL:-gpt-4o-mini}" },
    // The code sees a placeholder. The real key is put only in requests to this host.
    allowedHosts: [
      {
        pattern: "${OPENAI_HOST:-api.openai.com}",
        methods: ["POST"],
        secrets: ["OPENAI_API_KEY"],
        replaceIn: ["headers"],
      },
    ],
  },
  async (messages) => {
    emit({ type: "start" }); // a retry begins the answer again, so a reader clears what it has
    const openai = new OpenAI({ maxRetries: 0 });
    const stream = openai.chat.completions.stream({ model: process.env.MODEL!, messages });
    stream.on("content", (text) => emit({ type: "text", text }));
    try {
      return (await stream.finalContent()) ?? "";
    } catch (error) {
      if (error instanceof OpenAI.BadRequestError) throw new PermanentError(error.message);
      throw error;
    }
  },
);

export const chat = workflow(
  { input: Transcript.default([]), output: Transcript, messages: { say: z.string().min(1) } },
  async (transcript) => {
    for (let turn = 0; turn < TURNS_PER_RUN; turn++) {
      const message = await receive<string>("say", { timeout: "7d" });
      if (!message) return transcript;
      transcript.push({ role: "user", content: message.value });
      try {
        transcript.push({ role: "assistant", content: await ask(transcript) });
        emit({ type: "done" });
      } catch (error) {
        if (!(error instanceof Failed)) throw error;
        transcript.pop();
        emit({ type: "failed" });
      }
      transcript = transcript.slice(-REMEMBERED_MESSAGES);
      setState(transcript);
    }
    return continueAsNew(transcript); // so that the history stays short
  },
);

// The reply has the chat's events from its start, or from the request's Last-Event-ID.
export const say = webhook({ route: "POST /chat/:id" }, async (request, { id }) => {
  const run = await chat.options({ id: `chat-${id}` }).startOrSend("say", await request.text());
  return run.stream().toResponse();
});
