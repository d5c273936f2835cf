// The model picker. Users' text enters the page only as textContent, and charts only as data.

const PAGE_SIZE = 15;
const MOST_CATEGORIES = 30;
const LONGEST_CATEGORY = 28;
const collator = new Intl.Collator("en", { numeric: true });
const byId = (id) => document.getElementById(id);

function make(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function fixed(value, digits) {
  if (value === null) return "";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "−∞";
  return value.toFixed(digits).replace(/^-(0\.0*)$/, "$1").replace("-", "−");
}

/** Missing values come last, whichever way the rest are sorted. */
function comparing(value, direction) {
  const missing = (v) => v === null || Number.isNaN(v);
  return (i, j) => {
    const [a, b] = [value(i), value(j)];
    if (missing(a) || missing(b)) return missing(a) - missing(b);
    return direction * (typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b));
  };
}

/** Rows that contain the text; or, for `column=value`, whose column is exactly that. */
function matching(columns, query) {
  const rows = [...columns[0].text.keys()];
  const wanted = query.trim().toLowerCase();
  if (!wanted) return rows;
  for (const column of columns) {
    const prefix = column.name.toLowerCase() + "=";
    if (!wanted.startsWith(prefix)) continue;
    const value = wanted.slice(prefix.length).trim();
    const same = (text) =>
      text.toLowerCase() === value || (column.numeric && value && Number(text) === Number(value));
    const found = rows.filter((row) => same(column.text[row]));
    if (found.length) return found;
  }
  return rows.filter((row) => columns.some(({ text }) => text[row].toLowerCase().includes(wanted)));
}

function totalSentence({ models, totals }, a, b) {
  if (a === b) return "Pick two different models.";
  const [better, worse] = [Math.min(a, b), Math.max(a, b)];
  const [lead, error, flag] = totals[better][worse - better - 1];
  return (
    `Over all observations, ${models[better].name} leads ${models[worse].name} by ${lead}` +
    (error ? `, with a standard error of ${error}` : "") +
    (flag ? ` (flagged: ${flag}). ` : ". ") +
    `Above the dashed line, ${models[a].name} predicts the observation better.`
  );
}

/** Set the chart's x axis for a column, and give the function that places a row on it. */
function placing(encoding, column) {
  // Vega fails on a title such as "constructor", and draws no trailing space.
  const title = `${column.name} `;
  encoding.x.axis.title = title;
  if (column.numeric) return (row) => Number(column.text[row]);
  const levels = column.places ? column.text : [...new Set(column.text)].sort(collator.compare);
  if (levels.length <= MOST_CATEGORIES && levels.every(({ length }) => length <= LONGEST_CATEGORY)) {
    const axis = { title, titleFontWeight: "normal", labelAngle: -45, labelLimit: 200 };
    encoding.x = { field: "x", type: "nominal", scale: { domain: levels }, axis };
    return (row) => column.text[row];
  }
  encoding.x.axis.title = `${column.name}, in sorted order`;
  if (column.places) return (row) => column.places[row];
  const places = new Map(levels.map((level, place) => [level, place + 1]));
  return (row) => places.get(column.text[row]);
}

function pairChart(page, column, rows, difference, isUnreliable) {
  const spec = structuredClone(page.spec);
  const { encoding } = spec.layer[1];
  const place = placing(encoding, column);
  const finite = [0, ...rows.map(difference).filter(Number.isFinite)];
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const margin = 0.12 * (high - low) || 1;
  const [reliable, unreliable, infinite] = page.kinds;
  const points = rows.map((row) => ({
    x: place(row),
    y: Math.min(high + margin, Math.max(low - margin, difference(row))),
    kind: !Number.isFinite(difference(row)) ? infinite : isUnreliable(row) ? unreliable : reliable,
    observation: page.columns[0].text[row],
    at: `${column.name} = ${column.text[row]}`,
    difference: fixed(difference(row), 3),
  }));
  points.sort((p, q) => (p.kind !== reliable) - (q.kind !== reliable));
  const present = page.kinds.map((kind) => points.some((point) => point.kind === kind));
  present[0] ||= !points.length; // Vega cannot lay out an empty legend.
  for (const { scale } of [encoding.color, encoding.shape]) {
    scale.domain = scale.domain.filter((_, kind) => present[kind]);
    scale.range = scale.range.filter((_, kind) => present[kind]);
  }
  encoding.y.axis.title = "elpd of A − elpd of B";
  const width = byId("pair-chart").clientWidth - 70;
  const placed = points.filter(({ x }) => typeof x === "string" || Number.isFinite(x));
  if (!placed.length) {
    encoding.x.scale.domain ??= [0, 1];
    encoding.y.scale.domain = [-1, 1];
  }
  return { ...spec, width, datasets: { points: placed } };
}

function setUpPairs(page) {
  const { models, columns } = page;
  for (const model of models) {
    model.elpd = model.elpd.map(Number);
    model.k = model.k.map((k) => (k === null ? null : Number(k)));
    model.unreliable = new Set(model.unreliable);
  }
  const pickers = [byId("model-a"), byId("model-b")];
  const fill = (select, items) => select.append(...items.map(({ name }) => new Option(name)));
  pickers.forEach((picker, side) => {
    fill(picker, models);
    picker.selectedIndex = page.picked[side];
  });
  fill(byId("against"), columns);

  const picked = (side) => models[pickers[side].selectedIndex];
  // Two models that both rule an observation out do not differ on it.
  const difference = (row) => picked(0).elpd[row] - picked(1).elpd[row] || 0;
  const isUnreliable = (row) => picked(0).unreliable.has(row) || picked(1).unreliable.has(row);
  const described = columns.map(({ name, numeric, text, places }) => ({
    name,
    numeric,
    value: (row) => places?.[row] ?? (numeric ? Number(text[row]) : text[row]),
    text: (row) => text[row],
  }));
  const score = (name, value, digits, more = {}) => ({
    name,
    numeric: true,
    value,
    text: (row) => fixed(value(row), digits),
    ...more,
  });
  const sides = (title, make) => ["A", "B"].map((letter, side) => make(`${title} ${letter}`, side));
  const hasK = models.some(({ k }) => k.some((value) => value !== null));
  const size = score("|A − B|", (row) => Math.abs(difference(row)), 2);
  const fields = [
    described[0],
    score("A − B", difference, 2),
    size,
    ...sides("elpd", (name, side) =>
      score(name, (row) => picked(side).elpd[row], 2, {
        flagged: (row) => picked(side).unreliable.has(row),
      }),
    ),
    ...(hasK ? sides("k", (name, side) => score(name, (row) => picked(side).k[row], 2)) : []),
    ...described.slice(1),
  ];
  const view = { field: size, direction: -1, start: 0, rows: [] };

  function showRows() {
    const shown = view.rows.slice(view.start, view.start + PAGE_SIZE);
    const cell = (field, row) => {
      const flagged = field.flagged?.(row);
      const kinds = [field.numeric && "number", flagged && "flag"].filter(Boolean).join(" ");
      return make("td", (flagged ? "⚠ " : "") + field.text(row), kinds);
    };
    byId("observations").tBodies[0].replaceChildren(
      ...shown.map((row) => {
        const line = make("tr", "");
        line.append(...fields.map((field) => cell(field, row)));
        return line;
      }),
    );
    const [end, total] = [view.start + shown.length, view.rows.length];
    byId("count").textContent = total
      ? `${view.start + 1}–${end} of ${total.toLocaleString("en")}`
      : "No observation matches.";
    byId("previous").disabled = view.start === 0;
    byId("next").disabled = end >= total;
  }

  function sortRows() {
    view.rows.sort(comparing(view.field.value, view.direction));
    view.start = 0;
    for (const field of fields) {
      const order = view.direction > 0 ? "ascending" : "descending";
      field.heading.setAttribute("aria-sort", field === view.field ? order : "none");
    }
    showRows();
  }

  const drawChart = latestOnly(() => {
    const column = columns[byId("against").selectedIndex];
    return draw(byId("pair-chart"), pairChart(page, column, view.rows, difference, isUnreliable));
  });

  function selectRows() {
    byId("pair-total").textContent = totalSentence(page, ...pickers.map((p) => p.selectedIndex));
    view.rows = matching(columns, byId("search").value);
    sortRows();
  }

  const headings = byId("observations").tHead.insertRow();
  for (const field of fields) {
    field.heading = headings.appendChild(make("th", "", field.numeric ? "number" : ""));
    field.heading.appendChild(make("button", field.name)).onclick = () => {
      view.direction = field === view.field ? -view.direction : 1;
      view.field = field;
      sortRows();
    };
  }
  for (const control of [...pickers, byId("against"), byId("search")]) {
    control.oninput = () => {
      selectRows();
      drawChart();
    };
  }
  for (const [id, step] of Object.entries({ previous: -PAGE_SIZE, next: PAGE_SIZE })) {
    byId(id).onclick = () => {
      view.start += step;
      showRows();
    };
  }
  selectRows();
  return drawChart;
}
