// Decimal arithmetic, in which 0.1 + 0.2 is 0.3 and whole numbers of any size stay exact.

const MAX_DIGITS = 4000;
const QUOTIENT_DIGITS = 34;

export const isNumber = (value) => typeof value === "number" || typeof value === "bigint";

/** Returns [digits, exponent], for the value digits * 10 ** exponent. */
function decimalOf(number) {
  const [mantissa, exponent = "0"] = String(number).split("e");
  const [whole, fraction = ""] = mantissa.split(".");
  return [BigInt(whole + fraction), Number(exponent) - fraction.length];
}

const shifted = (digits, places) => digits * 10n ** BigInt(places);

function numberOf(digits, exponent) {
  const text = `${digits}e${exponent}`;
  if (text.length + exponent > MAX_DIGITS) throw new RangeError("The number is too large.");
  const divisor = shifted(1n, Math.max(-exponent, 0));
  if (digits % divisor !== 0n) return Number(text);
  const whole = shifted(digits, Math.max(exponent, 0)) / divisor;
  return Number.isSafeInteger(Number(whole)) ? Number(whole) : whole;
}

/** Applies +, -, *, / or % to two numbers. The divisor must not be 0. */
export function calculate(operator, left, right) {
  const [leftDigits, leftExponent] = decimalOf(left);
  const [rightDigits, rightExponent] = decimalOf(right);
  if (operator === "*") return numberOf(leftDigits * rightDigits, leftExponent + rightExponent);
  if (operator === "/") {
    const places = QUOTIENT_DIGITS + String(rightDigits).length;
    const quotient = shifted(leftDigits, places) / rightDigits;
    return numberOf(quotient, leftExponent - rightExponent - places);
  }
  const exponent = Math.min(leftExponent, rightExponent);
  const first = shifted(leftDigits, leftExponent - exponent);
  const second = shifted(rightDigits, rightExponent - exponent);
  if (operator === "%") return numberOf(first % second, exponent);
  return numberOf(operator === "+" ? first + second : first - second, exponent);
}

/** The number that a string such as "7" spells, or else undefined. */
export function parseNumber(text) {
  if (!/^-?\d{1,1000}(\.\d{1,1000})?$/.test(text)) return undefined;
  return numberOf(...decimalOf(text));
}
