// Two items go in a box. The bug is deliberate: an odd count steps over zero and never stops.
const boxes = (count) => (count === 0 ? 0 : 1 + boxes(count - 2));

export default function printLabel(count) {
  return `shipped, boxes: ${boxes(count)}`;
}
