import { z } from "zod";

const Order = z.object({
  email: z.email(),
  site: z.url(),
  count: z.coerce.number().int().min(1),
  tags: z.array(z.enum(["new", "paid"])).default([]),
});

export default () => [
  Order.parse({ email: "a@example.com", site: "https://example.com", count: "2" }),
  Order.safeParse({ email: "a", site: "b", count: 0, tags: ["old"] }).error.issues,
  z.toJSONSchema(Order),
];
