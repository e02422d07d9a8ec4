export default function charge(cents) {
  const payment = `P-${crypto.randomUUID().slice(0, 8)}`;
  console.log(`Charged ${cents} cents as ${payment}`);
  return payment;
}
