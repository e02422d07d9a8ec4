const whole = { type: "integer" };

export default {
  name: "bench",
  version: "1",
  handlers: {
    add: {
      namespace: "math",
      input: { type: "object", properties: { a: whole, b: whole }, required: ["a", "b"] },
      output: whole,
    },
  },
};
