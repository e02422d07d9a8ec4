import Stripe from "stripe";

const { hostname: host, port } = new URL(process.env.MOCK);
const stripe = new Stripe(process.env.STRIPE_KEY, { host, port, protocol: "http" });

export default async () => {
  const customer = await stripe.customers.create({ name: "Zoë", metadata: { plan: "a&b" } });
  const signed = { payload: '{"id":"evt_1","object":"event"}', secret: "whsec_1" };
  const header = await stripe.webhooks.generateTestHeaderStringAsync(signed);
  const event = await stripe.webhooks.constructEventAsync(signed.payload, header, signed.secret);
  return [customer.form, event.id];
};
