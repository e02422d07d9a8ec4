export default function release(reservation) {
  console.log(`Released ${reservation}`);
}
