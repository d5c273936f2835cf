// Drawing the charts, each fitted to the width of the page.

const NARROW = 600;
const NARROWEST_PANEL = 120;
const MOST_SVG_POINTS = 2500;
const drawn = new Map();

/** The parts of a spec that have a width, once the panels are arranged for this much room. */
function arrange(spec, room) {
  if (spec.facet) {
    spec.columns = Math.max(1, Math.min(spec.columns, Math.floor(room / 260)));
    spec.facet.header.labelLimit = room / spec.columns - 50;
  } else if (room < NARROW) {
    if (spec.concat) spec.columns = 1;
    // The table above, and the tooltips, have a long name in full.
    for (const { encoding } of (spec.concat ?? [spec]).flatMap((panel) => panel.layer)) {
      Object.assign(encoding.y?.axis ?? {}, { labels: true, labelLimit: room / 3 });
      Object.assign(encoding.x?.axis ?? {}, { titleLimit: room * 0.7 });
    }
  }
  if (room < NARROW) {
    const legend = { direction: "vertical" };
    spec.config = { ...spec.config, legend };
  }
  return spec.concat ?? [spec.spec ?? spec];
}

async function draw(element, original) {
  const room = element.clientWidth;
  const spec = { ...structuredClone({ ...original, datasets: {} }), datasets: original.datasets };
  element.classList.remove("wide");
  const panels = arrange(spec, room);
  const points = Object.values(spec.datasets).flat().length;
  const options = { actions: false, renderer: points > MOST_SVG_POINTS ? "canvas" : "svg" };
  const embed = async () => {
    drawn.get(element)?.finalize();
    drawn.set(element, await vegaEmbed(element, spec, options));
    const picture = element.querySelector("svg, canvas");
    return picture.tagName === "svg" ? picture.viewBox.baseVal.width : picture.offsetWidth;
  };
  const columns = spec.columns ?? 1;
  if (spec.facet) panels[0].width = Math.floor((room - 45) / columns) - 25;
  if (spec.concat && columns > 1) panels.forEach((panel) => (panel.width = (room - 240) / 2));
  // Labels take room that is known only once they are drawn.
  const excess = (await embed()) - room;
  // An SVG that is a little too wide just shrinks.
  if (excess > (options.renderer === "svg" ? 0.05 * room : 0)) {
    for (const panel of panels) {
      panel.width = Math.max(NARROWEST_PANEL, panel.width - Math.ceil(excess / columns));
    }
    // Shrunk any further, its text could not be read; so it scrolls.
    element.classList.toggle("wide", (await embed()) > 1.2 * room);
  }
}

/** Rows, from each field's distinct values and codes. */
function unpacked(packed) {
  const fields = Object.entries(packed);
  return fields[0][1].codes.map((_, row) =>
    Object.fromEntries(fields.map(([name, { levels, codes }]) => [name, levels[codes[row]]])),
  );
}

async function drawFigures() {
  for (const figure of document.querySelectorAll("figure")) {
    const spec = JSON.parse(figure.querySelector("script").text);
    for (const name in spec.datasets) spec.datasets[name] = unpacked(spec.datasets[name]);
    await draw(figure.querySelector(".chart"), spec);
    // Let the page paint and scroll between charts.
    await new Promise((resolve) => setTimeout(resolve));
  }
}

/** Run `work` one call at a time; of the calls that wait, only the last. */
function latestOnly(work) {
  let queue = Promise.resolve();
  let calls = 0;
  return () => {
    const call = ++calls;
    const run = () => (call === calls ? work() : undefined);
    return (queue = queue.then(run, run));
  };
}

async function drawPage() {
  const source = document.getElementById("pair-data");
  const drawPair = source ? setUpPairs(JSON.parse(source.text)) : () => {};
  const drawAll = latestOnly(() => Promise.all([drawFigures(), drawPair()]));
  const main = document.querySelector("main");
  let width = main.clientWidth;
  await drawAll();
  document.body.dataset.ready = "true";
  addEventListener("resize", () => {
    if (width !== (width = main.clientWidth)) drawAll();
  });
}
