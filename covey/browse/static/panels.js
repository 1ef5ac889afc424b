// Content that is fetched after the page has loaded: names, charts, the map and a filter's suggestions.
"use strict";

async function fetchJson(url, parameters = {}) {
  const response = await fetch(replaceParameters(url, parameters));
  if (response.ok) return response.json();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  throw new Error(page.querySelector("[role=alert]")?.textContent ?? response.statusText);
}

async function loadCaptions(url) {
  const clusters = new Set(queryAll("[data-name]").map((element) => element.dataset.name));
  const captions = await fetchJson(url, { clusters: [...clusters].join(",") });
  for (const element of queryAll("[data-name]")) element.textContent = captions[element.dataset.name].name;
  for (const element of queryAll("[data-words]")) element.textContent = captions[element.dataset.words].words.join(", ");
  for (const list of queryAll("[data-word-links]")) {
    for (const [index, link] of list.querySelectorAll("a").entries()) link.textContent = captions[list.dataset.wordLinks].words[index];
  }
}

async function loadCharts(container) {
  const panels = [...container.querySelectorAll("[data-charts]")];
  const clusters = panels.map((panel) => panel.dataset.charts).filter(Boolean);
  const data = await fetchJson(container.dataset.chartsUrl, { clusters: clusters.join(",") });
  const status = container.querySelector(".load-status");
  if (!data.trend && !data.fields.length) return status.replaceChildren("These documents have no range of dates, and no field with few values.");
  status.remove();
  for (const panel of panels) {
    const cluster = panel.dataset.charts ? Number(panel.dataset.charts) : null;
    const [trend, breakdown] = [covey.createElement("div"), covey.createElement("div")];
    covey.drawTrend(trend, data, cluster);
    covey.drawBreakdown(breakdown, data, cluster);
    // Collapsed breakdowns leave several trends in view to compare.
    const isCollapsed = panels.length > 1 && data.trend && data.fields.length;
    const summary = covey.createElement("summary", {}, `Breakdown by ${covey.formatCount(data.fields.length, "field")}`);
    panel.append(trend, isCollapsed ? covey.createElement("details", {}, summary, breakdown) : breakdown);
  }
}

async function loadMap(container) {
  const data = await fetchJson(container.dataset.url);
  if (!data.x.length) return container.firstElementChild.replaceChildren("The map shows a sample, and none of these documents is in it.");
  const { level, parent, documentUrl } = container.dataset;
  const { searchParams } = new URL(location);
  const map = covey.createMap(container, data, {
    level: Number(level),
    query: searchParams.get("find") ?? "",
    onQuery: (find) => storeInUrl({ find }),
    onDocument: (index) => location.assign(replaceParameters(documentUrl, { id: data.docnos[index] })),
    onCluster: (clusterLevel, cluster) => setFocus(clusterLevel, cluster),
  });
  const actions = document.getElementById("map-actions");
  const setFocus = (clusterLevel, cluster) => {
    const name = data.levels[clusterLevel]?.names[cluster];
    storeInUrl({ focus: name ? `${clusterLevel}:${cluster}` : parent && "all" });
    map.focus(name ? clusterLevel : null, cluster);
    actions.hidden = !name;
    if (!name) return;
    const link = actions.querySelector("a");
    link.textContent = `Documents of ${name}`;
    link.href = replaceParameters(link.dataset.url, { cluster, ...(data.levels.length > 1 && { level: clusterLevel, parent: null }) });
  };
  actions.querySelector("button").addEventListener("click", () => setFocus(null));
  const [focusLevel, focusCluster] = searchParams.get("focus")?.split(":").map(Number) ?? (parent ? [level - 1, Number(parent)] : []);
  setFocus(focusLevel, focusCluster);
}

function connectFilter(form) {
  const { field, operator, value } = form.elements;
  const renderField = () => {
    const { type } = field.selectedOptions[0].dataset;
    for (const option of operator.querySelectorAll("[data-ordered]")) option.disabled = type !== "date" && type !== "number";
    if (operator.selectedOptions[0].disabled) operator.value = "=";
    value.placeholder = { date: "YYYY-MM-DD", number: "3 or 3..7" }[type] ?? "value";
    value.list.replaceChildren();
  };
  field.addEventListener("change", renderField);
  value.addEventListener("focus", async () => {
    const name = field.value;
    if (value.list.children.length) return;
    const suggestions = await fetchJson(form.dataset.valuesUrl, { field: name });
    if (name === field.value) value.list.replaceChildren(...suggestions.map((text) => new Option(text, text)));
  });
  renderField();
}

// This event follows all deferred scripts, including map.js.
addEventListener("DOMContentLoaded", () => {
  const { captionsUrl } = document.querySelector("main").dataset;
  // On failure, the provisional names remain.
  if (captionsUrl && document.querySelector("[data-name]")) loadCaptions(captionsUrl).catch(() => {});
  for (const [selector, load] of [["[data-charts-url]", loadCharts], ["#map", loadMap]]) {
    for (const container of queryAll(selector)) {
      load(container).catch((error) => container.querySelector(".load-status")?.replaceChildren(`This cannot be shown. ${error.message}`));
    }
  }
  queryAll(".filter").forEach(connectFilter);
});
