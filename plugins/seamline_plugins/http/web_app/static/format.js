// Formats numbers, times and long texts for display.

export const compactNumber = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const formatDollars = (cost) => `$${cost.toFixed(cost && cost < 0.1 ? 4 : 2)}`;

export function oneLine(text, width = 200) {
  const line = text
    .slice(0, width * 4)
    .trim()
    .replace(/\s+/g, " ");
  return line.length > width ? `${line.slice(0, width - 1)}…` : line;
}

export function formatUsage({ input, output, cache_read, cache_write, cost }) {
  const tokens = `${compactNumber(input + cache_read + cache_write)} tokens in, ${compactNumber(output)} out`;
  return cost ? `${tokens}, ${formatDollars(cost)}` : tokens;
}

export function formatAge(milliseconds) {
  const minutes = Math.floor((Date.now() - milliseconds) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h`;
  return new Date(milliseconds).toLocaleDateString(undefined, { month: "short", day: "numeric" });
}

/** Capitalize the first word, unless the word is a name such as a model's id. */
export const capitalize = (text) => text.replace(/^[a-z](?=[a-z]*,? )/, (letter) => letter.toUpperCase());

export const folderName = (path) => path.split("/").at(-1) || "/";

export const textOf = (blocks) => blocks.map((block) => block.text ?? textOf(block.content ?? [])).join("");
