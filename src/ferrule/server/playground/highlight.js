import { make } from "./dom.js";

const COLOURS = 6;

export const colourOf = (column) => `field-${column % COLOURS}`;

/**
 * A text as nodes, with a mark for each quote. Spans count code points, where JavaScript's strings count UTF-16 units.
 * `spansByColumn` has a list of spans for each of `names`. An unmarked stretch over `longestGap` loses its middle.
 */
export function highlighted(text, names, spansByColumn, longestGap = Infinity) {
  const characters = [...text];
  const edges = [...new Set([0, characters.length, ...spansByColumn.flat(2)])].sort((a, b) => a - b);
  // The shortest gives its colour, so that a quote within another is still seen.
  const spans = spansByColumn.flatMap((each, column) => each.map(([from, to]) => ({ from, to, column })));
  spans.sort((a, b) => a.to - a.from - (b.to - b.from));
  return edges.slice(1).map((end, index) => {
    const start = edges[index];
    const slice = (from, to) => characters.slice(from, to).join("");
    const covering = spans.filter(({ from, to }) => from <= start && end <= to);
    const columns = [...new Set(covering.map(({ column }) => column))];
    if (columns.length) {
      const title = columns.map((column) => names[column]).join(", ");
      const mark = make("mark", { className: colourOf(columns[0]), title }, slice(start, end));
      if (columns.length > 1) mark.style.boxShadow = `0 3px var(--${colourOf(columns[1])})`;
      return mark;
    }
    const kept = longestGap / 2;
    return end - start > longestGap ? `${slice(start, start + kept)} […] ${slice(end - kept, end)}` : slice(start, end);
  });
}
