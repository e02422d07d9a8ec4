import { defineRealm } from "@embabel/realm-types";

const incident = {
  type: "object",
  properties: { id: { type: "string" }, service: { type: "string" }, title: { type: "string" } },
  required: ["id", "service", "title"],
};

export default defineRealm({
  name: "oncall",
  version: "1.0.0",
  host: "wasm",
  execution: "captured",
  handlers: {
    incidents: {
      namespace: "oncall",
      description: "One page of the open incidents.",
      input: {
        type: "object",
        properties: {
          after: { type: "string", description: "The `next` of the page before." },
          limit: { type: "integer", minimum: 1, maximum: 100 },
        },
        additionalProperties: false,
      },
      output: {
        type: "object",
        properties: { items: { type: "array", items: incident }, next: { type: "string" } },
        required: ["items"],
      },
      calls: ["oncall:status/api.read"],
    },
    sweep: {
      namespace: "oncall",
      description: "Log each service that has an open incident.",
      schedule: "0 */15 * * * *",
      output: {
        type: "object",
        properties: { troubled: { type: "array", items: { type: "string" } } },
        required: ["troubled"],
      },
    },
  },
});
