// Sorts tables by a click on a heading, keeps long ones folded, and prices their rows.

const FOLDED_ROWS = 10;
const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });

function sortRows(table, heading) {
  const words = heading.classList.contains("words");
  const before = heading.getAttribute("aria-sort");
  const sign = (before ? before === "descending" : words) ? 1 : -1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = words
    ? (first, second) => NATURAL_ORDER.compare(first.textContent, second.textContent)
    : (first, second) => first.dataset.number - second.dataset.number || 0;
  const [body, column] = [table.tBodies[0], heading.cellIndex];
  body.append(...[...body.rows].sort((first, second) => sign * compare(first.cells[column], second.cells[column])));
}

function makeFoldable(table) {
  const [rows, button] = [table.tBodies[0].rows.length, document.createElement("button")];
  if (rows <= FOLDED_ROWS + 2) return;
  button.className = "more";
  button.onclick = () => (button.textContent = table.classList.toggle("folded") ? `Show all ${rows} rows` : "Show fewer");
  button.onclick();
  table.parentElement.after(button);
}

function priceRows() {
  const inputs = ["per-gb", "per-hour"].map((id) => document.getElementById(id));
  const priced = inputs.some((input) => input.value) && inputs.every((input) => input.validity.valid);
  const [perGb, perHour] = inputs.map((input) => Number(input.value));
  for (const row of document.querySelectorAll("tr[data-bytes]")) {
    const cost = priced ? (perGb * row.dataset.bytes) / 1e9 + (perHour * row.dataset.upS) / 3600 : 0;
    const digits = cost < 1 ? { maximumSignificantDigits: 3 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
    row.lastElementChild.dataset.number = cost;
    row.lastElementChild.textContent = priced ? cost.toLocaleString("en", digits) : "-";
  }
}

for (const table of document.querySelectorAll("table.sortable")) {
  for (const heading of table.tHead.rows[0].cells) heading.onclick = () => sortRows(table, heading);
  makeFoldable(table);
}
document.querySelector(".prices").oninput = priceRows;
priceRows(); // Firefox keeps the inputs' values over a reload.
