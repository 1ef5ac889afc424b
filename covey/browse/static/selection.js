// The selection of clusters across all pages of a view: cards, tiles, the toolbar and their shortcuts.
"use strict";

if (document.getElementById("selection")) {
  const form = document.getElementById("selection");
  const { into, gather, merge, "select-all": selectAll, "selection-status": status } = form.elements;
  const checkboxes = queryAll(".card input[name=tick]");
  const sizes = JSON.parse(form.dataset.sizes); // A cluster that the view excludes has size 0.
  const clusters = [...sizes.keys()].filter((cluster) => sizes[cluster]);

  const readSelection = () => {
    const selected = new Set();
    for (const item of new URL(location).searchParams.getAll("tick").flatMap((list) => list.split(","))) {
      const [first, last = first] = item.split("-").map(Number);
      for (let cluster = first; cluster <= Math.min(last, sizes.length); cluster++) if (sizes[cluster]) selected.add(cluster);
    }
    return selected;
  };
  let selection = readSelection();

  /** Return the selection as "3,7-9". A range may span excluded clusters, so that "All" is always one. */
  const formatSelection = () => {
    const ranges = [];
    for (const [index, cluster] of clusters.entries()) {
      if (!selection.has(cluster)) continue;
      if (selection.has(clusters[index - 1])) ranges.at(-1)[1] = cluster;
      else ranges.push([cluster]);
    }
    return ranges.map((range) => range.join("-")).join(",");
  };

  const renderSelection = () => {
    for (const checkbox of checkboxes) checkbox.checked = selection.has(Number(checkbox.value));
    for (const element of queryAll("[data-cluster]")) element.classList.toggle("selected", selection.has(Number(element.dataset.cluster)));
    const documentCount = [...selection].reduce((sum, cluster) => sum + sizes[cluster], 0);
    status.value = selection.size
      ? `${covey.formatCount(selection.size, "cluster")}, ${covey.formatCount(documentCount, "document")}`
      : status.defaultValue;
    gather.disabled = !selection.size;
    if (merge) merge.disabled = selection.size < 2;
    selectAll.checked = selection.size === clusters.length;
    selectAll.indeterminate = selection.size > 0 && !selectAll.checked;
    sessionStorage.setItem(form.dataset.viewUrl, location.pathname + location.search);
  };

  const storeSelection = () => {
    storeInUrl({ tick: formatSelection() });
    renderSelection();
    restoreLinks();
  };

  const toggleCluster = (cluster) => {
    if (!selection.delete(cluster)) selection.add(cluster);
    storeSelection();
  };

  form.addEventListener("change", ({ target }) => {
    if (target.name === "tick") toggleCluster(Number(target.value));
    if (target !== selectAll) return;
    selection = new Set(selectAll.checked ? clusters : []);
    storeSelection();
  });
  into.addEventListener("input", () => {
    if (!into.validity.valid) return;
    sessionStorage.setItem("into", into.value);
    storeInUrl({ into: into.value });
    storeSelection();
  });
  form.addEventListener("formdata", ({ formData }) => {
    formData.delete("tick");
    if (selection.size) formData.set("tick", formatSelection());
  });
  form.addEventListener("submit", ({ submitter }) => document.body.classList.toggle("busy", submitter === gather));
  document.querySelector(".controls [name=into]")?.form.addEventListener("submit", ({ target }) => {
    sessionStorage.setItem("into", target.elements.into.value);
  });

  const treemap = document.querySelector(".treemap");
  for (const tile of queryAll(".tile[data-cluster]")) {
    const { cluster } = tile.dataset;
    tile.addEventListener("click", (event) => {
      event.preventDefault(); // A label's default action would scroll to its card.
      toggleCluster(Number(cluster));
    });
    tile.addEventListener("dblclick", () => {
      location.assign(replaceParameters(treemap.dataset.openUrl, { [treemap.dataset.openParameter]: cluster }));
    });
    tile.addEventListener("pointerenter", () => {
      tile.title = `${tile.querySelector("b").textContent} (${covey.formatCount(sizes[cluster], "document")})`;
    });
  }

  const findCardIndex = ({ target }) => checkboxes.indexOf(target.closest(".card")?.querySelector("input"));
  const followCardLink = (selector) => ({ target }) => target.closest(".card")?.querySelector(selector)?.click();
  Object.assign(shortcuts, {
    arrowright: (event) => checkboxes[findCardIndex(event) + 1]?.focus(),
    arrowleft: (event) => checkboxes[Math.max(findCardIndex(event) - 1, 0)].focus(),
    a: () => selectAll.click(),
    o: followCardLink(".open"),
    z: followCardLink(".children"),
    r: followCardLink(".rename"),
    m: () => merge?.click(),
    k: () => {
      into.focus({ preventScroll: into.getBoundingClientRect().bottom <= innerHeight });
      into.select();
    },
    g: () => gather.click(),
  });

  // The sticky toolbar wraps in a narrow window. Scrolling must keep the focused element below it.
  const toolbar = form.querySelector(".toolbar");
  new ResizeObserver(() => document.documentElement.style.setProperty("--toolbar-height", `${toolbar.offsetHeight}px`)).observe(toolbar);

  form.querySelector(".select-all").hidden = false;
  if (!new URL(location).searchParams.has("into")) into.value = sessionStorage.getItem("into") ?? into.value;
  addEventListener("pageshow", renderSelection);
  renderSelection();
  restoreLinks();
}
