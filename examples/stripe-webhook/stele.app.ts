// Tells a channel what a customer has paid: once for a burst of invoices, in the customer's locale.
//
//   npm install
//   STRIPE_WEBHOOK_SECRET=… STRIPE_API_KEY=… NOTIFY_ORIGIN=https://chat.example.com stele dev .
//   stripe listen --forward-to http://127.0.0.1:9090/stripe
import { activity, current, webhook, workflow } from "stele";
import Stripe from "stripe";
import { z } from "zod";

const STRIPE_ORIGIN = "${STRIPE_ORIGIN:-https://api.stripe.com}";

// Stripe counts in hundredths, except in these currencies.
const WHOLE_UNITS = "bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf".split(" ");
const THOUSANDTHS = "bhd jod kwd omr tnd".split(" ");

function formatMoney(amount: number, currency: string, locale: string): string {
  const digits = WHOLE_UNITS.includes(currency) ? 0 : THOUSANDTHS.includes(currency) ? 3 : 2;
  const format = new Intl.NumberFormat(locale, { style: "currency", currency });
  return format.format(amount / 10 ** digits);
}

export const receiveEvent = webhook(
  {
    route: "POST /stripe",
    exposedSecrets: ["STRIPE_WEBHOOK_SECRET"], // checking a signature takes the real value
    env: { QUIET_TIME: "${QUIET_TIME:-30s}" },
  },
  async (request) => {
    const body = await request.text();
    const signature = request.headers.get("stripe-signature") ?? "";
    let event: Stripe.Event;
    try {
      const secret = process.env.STRIPE_WEBHOOK_SECRET!;
      event = await Stripe.webhooks.constructEventAsync(body, signature, secret);
    } catch (error) {
      if (!(error instanceof Stripe.errors.StripeSignatureVerificationError)) throw error;
      return new Response("The signature is wrong or too old.", { status: 400 });
    }
    if (event.type !== "invoice.paid") return new Response(null, { status: 204 });

    // Events come late, twice and out of order. So the run gets only the customer, and asks Stripe.
    const customer = event.data.object.customer as string;
    const debounceMs = process.env.QUIET_TIME as `${number}s`;
    const run = await report.options({ debounceKey: customer, debounceMs }).start(customer);
    return Response.json({ run: run.id }, { status: 202 });
  },
);

export const report = workflow({ input: z.string(), output: z.string() }, async (customer) => {
  const { name, locale, totals } = await readPayments(customer);
  const amounts = Object.entries(totals).map(([currency, sum]) => formatMoney(sum, currency, locale));
  const text = `${name} has paid ${amounts.join(" + ") || "nothing"} so far.`;
  await notify(text);
  return text;
});

export const readPayments = activity(
  {
    input: z.string(),
    env: { STRIPE_ORIGIN },
    allowedHosts: [
      { pattern: STRIPE_ORIGIN, methods: ["GET"], secrets: ["STRIPE_API_KEY"], replaceIn: ["headers"] },
    ],
  },
  async (id) => {
    const { hostname: host, port, protocol } = new URL(process.env.STRIPE_ORIGIN!);
    const stripe = new Stripe(process.env.STRIPE_API_KEY!, {
      host,
      port: port || 443,
      protocol: protocol === "http:" ? "http" : "https",
    });
    const customer = (await stripe.customers.retrieve(id)) as Stripe.Customer;
    const totals: Record<string, number> = {};
    for await (const invoice of stripe.invoices.list({ customer: id, status: "paid", limit: 100 })) {
      totals[invoice.currency] = (totals[invoice.currency] ?? 0) + invoice.amount_paid;
    }
    return { name: customer.name ?? id, locale: customer.preferred_locales?.[0] ?? "en-US", totals };
  },
);

export const notify = activity(
  {
    input: z.string(),
    env: ["NOTIFY_ORIGIN"],
    allowedHosts: [{ pattern: "${NOTIFY_ORIGIN}", methods: ["POST"] }],
  },
  async (text) => {
    const response = await fetch(`${process.env.NOTIFY_ORIGIN}/messages`, {
      method: "POST",
      headers: { "content-type": "application/json", "idempotency-key": current().id },
      body: JSON.stringify({ text }),
    });
    if (!response.ok) throw new Error(`The channel answered with status ${response.status}.`);
  },
);
