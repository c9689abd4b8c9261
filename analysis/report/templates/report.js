// The interactive parts of a report: each team's lexicon and episode viewer. Requires viewer.js.

const ROWS_PER_PAGE = 20;
const COUNT_COLUMN = 2;
const naturalOrder = new Intl.Collator("en", { numeric: true });

/** Return whether a lexicon row matches a search by message, character or meaning. */
function matchesQuery([message, character, , meaning], query) {
  const words = query.toLowerCase().split(/[\s,]+/);
  return (
    message.includes(query) ||
    message.includes(words.join(", ")) ||
    character === query ||
    words.every((word) => meaning.toLowerCase().includes(word))
  );
}

function compareCells(a, b) {
  return typeof a === "string" ? naturalOrder.compare(a, b) : a - b;
}

/** A lexicon that can be searched, sorted and paged. */
class LexiconTable {
  #lexicons;
  #lexiconMenu;
  #searchInput;
  #headers;
  #body;
  #previousButton;
  #nextButton;
  #rangeLabel;
  #pageIndex = 0;
  #sortColumn = COUNT_COLUMN;
  #isAscending = false;

  /**
   * @param root the element from the `lexicon` macro.
   * @param lexicons the `sent` and `received` lexicons, with `rows` as in lexicon.csv.
   */
  constructor(root, lexicons) {
    this.#lexicons = lexicons;
    this.#lexiconMenu = root.querySelector("select");
    this.#searchInput = root.querySelector("input");
    this.#headers = [...root.querySelectorAll("th")];
    this.#body = root.querySelector("tbody");
    this.#previousButton = root.querySelector(".previous-page");
    this.#nextButton = root.querySelector(".next-page");
    this.#rangeLabel = root.querySelector("output");

    this.#lexiconMenu.onchange = () => this.showPage(0);
    this.#searchInput.oninput = () => this.showPage(0);
    this.#previousButton.onclick = () => this.showPage(this.#pageIndex - 1);
    this.#nextButton.onclick = () => this.showPage(this.#pageIndex + 1);
    for (const [column, header] of this.#headers.entries()) {
      header.onclick = () => this.#sortByColumn(column);
    }
  }

  showPage(pageIndex) {
    this.#pageIndex = pageIndex;
    const rows = this.#getMatchingRows();
    const start = pageIndex * ROWS_PER_PAGE;
    const end = Math.min(start + ROWS_PER_PAGE, rows.length);
    this.#body.replaceChildren();
    for (const row of rows.slice(start, end)) {
      this.#appendRow(row);
    }
    for (const header of this.#headers) {
      header.ariaSort = null;
    }
    this.#headers[this.#sortColumn].ariaSort = this.#isAscending ? "ascending" : "descending";
    this.#previousButton.disabled = pageIndex === 0;
    this.#nextButton.disabled = end === rows.length;
    this.#rangeLabel.textContent =
      rows.length > 0 ? `${start + 1} to ${end} of ${formatCount(rows.length)}` : "None found";
  }

  #sortByColumn(column) {
    this.#isAscending = column === this.#sortColumn ? !this.#isAscending : true;
    this.#sortColumn = column;
    this.showPage(0);
  }

  #getMatchingRows() {
    const query = this.#searchInput.value.trim();
    const column = this.#sortColumn;
    const sign = this.#isAscending ? 1 : -1;
    const { rows } = this.#lexicons[this.#lexiconMenu.value];
    return rows
      .filter((row) => matchesQuery(row, query))
      .sort((a, b) => sign * compareCells(a[column], b[column]));
  }

  #appendRow([message, character, count, meaning, probability]) {
    const row = appendElement(this.#body, "tr");
    const probabilityText = probability ? formatPercent(probability) : "–";
    for (const text of [message, character, formatCount(count), meaning || "–", probabilityText]) {
      appendElement(row, "td", text);
    }
  }
}

for (const section of document.querySelectorAll("[data-team]")) {
  const { lexicons, viewer } = JSON.parse(section.querySelector("script").textContent);
  new LexiconTable(section.querySelector(".lexicon"), lexicons).showPage(0);
  if (viewer.episodes.length > 0) {
    new EpisodeViewer(section.querySelector(".episode-viewer")).load(viewer);
  }
}
