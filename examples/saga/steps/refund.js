export default function refund(payment) {
  console.log(`Refunded ${payment}`);
}
