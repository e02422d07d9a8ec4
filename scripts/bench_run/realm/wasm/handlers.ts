export const add = async ({ a, b }: { a: number; b: number }) => a + b;
