// What every page shares: shortcuts, the state that outlives a page, and forms that are submitted once.
"use strict";

const queryAll = (selector) => [...document.querySelectorAll(selector)];

/** The action of each lowercase key. Other scripts add theirs. */
const shortcuts = {
  "/": () => document.getElementById("q").select(),
  f: () => document.querySelector(".filter select")?.focus(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, input:not([type=checkbox])")) return;
  const action = shortcuts[event.key.toLowerCase()];
  if (action) {
    event.preventDefault();
    action(event);
  }
});

/** Return `url` with each of `parameters` set, or removed if it is null or empty. */
function replaceParameters(url, parameters) {
  const result = new URL(url, location);
  for (const [name, value] of Object.entries(parameters)) {
    if (value === null || value === "") result.searchParams.delete(name);
    else result.searchParams.set(name, value);
  }
  return result;
}

/** Store page state in the URL, so that reloads, bookmarks and the back button restore it. */
const storeInUrl = (parameters) => history.replaceState(null, "", replaceParameters(location, parameters));

// selection.js stores each view's last URL, and the last cluster count, for the lifetime of the tab.
function restoreLinks() {
  for (const link of queryAll("a[data-view-url]")) link.href = sessionStorage.getItem(link.dataset.viewUrl) ?? link.href;
  const into = sessionStorage.getItem("into");
  const link = document.getElementById("scatter-cluster");
  if (into && link) link.href = replaceParameters(link.href, { into });
}

document.querySelector("[role=search]").addEventListener("formdata", ({ formData }) => {
  const into = sessionStorage.getItem("into");
  if (into) formData.set("k", into);
});

// The server tolerates a second submission, but a double click should not start one.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (document.body.classList.contains("busy")) event.preventDefault();
  document.body.classList.add("busy");
});

addEventListener("pageshow", () => {
  document.body.classList.remove("busy");
  restoreLinks();
});
restoreLinks();
