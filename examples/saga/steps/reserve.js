export default function reserve(sku, count) {
  console.log(`Reserved ${count} of ${sku}`);
  return { reservation: `R-${sku}`, total_cents: count * 1250 };
}
