// The report's navigation. The URL fragment holds the theme, the query and the open document, so Back and reload work.
"use strict";

{
  const { createElement, formatCount, formatShare } = covey;
  const getElement = (selector) => document.querySelector(selector);
  const data = JSON.parse(getElement("#data").textContent);
  const treemap = getElement("#treemap");
  const dialog = getElement("#document");
  const root = { id: "", name: "All themes", hue: 255, size: data.map.document_count, children: data.themes, terms: [], examples: [] };
  const themesById = new Map();
  const exampleThemes = new Map(); // By position, the finest theme that has the document as an example.
  let currentTheme = null;
  let isDialogInHistory = false;

  const indexThemes = (theme, ancestors) => {
    theme.id ??= `${theme.level}-${theme.cluster}`;
    theme.ancestors = ancestors;
    themesById.set(theme.id, theme);
    for (const position of theme.examples) exampleThemes.set(position, theme);
    for (const child of theme.children) indexThemes(child, [...ancestors, theme]);
  };
  indexThemes(root, []);

  const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const formatFragment = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value !== ""))}`;
  const formatThemeLink = (theme) => `#theme=${theme.id}`;

  const createThemeLink = (theme) => createElement("a", { href: formatThemeLink(theme), dir: "auto" }, theme.name);

  const openDocument = (position) => {
    isDialogInHistory = true;
    location.hash = formatFragment({ ...readState(), document: position });
  };

  /** Return the tiles for the children of `parent`, with their own children nested down to `depth` levels. */
  const createTiles = (parent, width, height, depth) => {
    const remainder = parent.children.reduce((size, child) => size - child.size, parent.size);
    const themes = [...parent.children, ...(remainder ? [{ name: "Smaller themes", size: remainder, terms: [], children: [] }] : [])];
    return covey.computeTreemap(themes.map(({ size }) => size), width, height).map((box, index) => {
      const theme = themes[index];
      const style = Object.fromEntries(Object.entries(box).map(([name, value]) => (
        [name, `${100 * value / (name === "left" || name === "width" ? width : height)}%`])));
      if (!depth) return createElement("i", { style }, createElement("bdi", {}, theme.name));
      const size = `${formatCount(theme.size)} · ${formatShare(theme.size / root.size)}`;
      const link = theme.id && { href: formatThemeLink(theme), ariaCurrent: theme === currentTheme ? "true" : null };
      return createElement(
        link ? "a" : "div",
        { className: "tile", title: `${theme.name}: ${size}`, style: { ...style, "--hue": theme.hue ?? "" }, ...link },
        createElement("span", {},
          createElement("b", { dir: "auto" }, theme.name),
          createElement("small", {}, size),
          theme.children.length > 1 && createElement("span", { className: "subtiles", ariaHidden: "true" },
            // Wider cells suit text, so the layout uses a smaller width than the tile's.
            ...createTiles(theme, box.width / 2, Math.max(box.height - 60, 1), depth - 1))),
      );
    });
  };

  /** Draw the children of the current theme or, if it has none, its siblings. */
  const drawTreemap = () => {
    const parent = currentTheme.children.length ? currentTheme : currentTheme.ancestors.at(-1);
    treemap.replaceChildren(...createTiles(parent, treemap.clientWidth || 1, treemap.clientHeight || 1, 1));
  };

  const createExample = (position) => {
    const { title, excerpt } = data.examples[position];
    return createElement("li", {},
      createElement("button", { type: "button", dir: "auto", onclick: () => openDocument(position) }, title),
      excerpt && createElement("p", { dir: "auto" }, excerpt));
  };

  const fillList = (selector, items) => {
    getElement(selector).hidden = !items.length;
    getElement(selector).lastElementChild.replaceChildren(...items);
  };

  const updateOutline = (theme) => {
    const expanded = new Set([...theme.ancestors, theme].map(formatThemeLink));
    const list = getElement("#outline > ul");
    for (const link of document.querySelectorAll("#outline a")) {
      link.ariaCurrent = link.hash === formatThemeLink(theme) ? "true" : null;
      if (expanded.has(link.hash)) link.previousElementSibling?.setAttribute("aria-expanded", "true");
    }
    // scrollIntoView would also scroll the page.
    const offset = list.querySelector("[aria-current]")?.getBoundingClientRect().top - list.getBoundingClientRect().top;
    if (offset < 0 || offset > list.clientHeight - 30) list.scrollTop += offset - list.clientHeight / 2;
  };

  const showTheme = (theme) => {
    const isInitial = currentTheme === null;
    currentTheme = theme;
    document.title = theme === root ? data.title : `${theme.name} · ${data.title}`;
    getElement("main").style.setProperty("--hue", theme.hue);
    getElement("#breadcrumbs").replaceChildren(...theme.ancestors.map((ancestor) => createElement("li", {}, createThemeLink(ancestor))));
    getElement("#theme-name").textContent = theme.name;
    getElement("#theme-size").textContent = theme === root
      ? "Area shows the number of documents. Select a theme to open it."
      : `${formatCount(theme.size, "document")}, ${formatShare(theme.size / root.size)} of all`;
    drawTreemap();
    fillList("#terms", theme.terms.map((term) => createElement("li", { dir: "auto" }, term)));
    fillList("#examples", (theme === root ? root.children.slice(0, 6).map(({ examples }) => examples[0]) : theme.examples).map(createExample));
    covey.drawTrend(getElement("#trend"), data.charts[theme.level ?? 0], theme.cluster ?? null);
    covey.drawBreakdown(getElement("#breakdown"), data.charts[theme.level ?? 0], theme.cluster ?? null);
    updateOutline(theme);
    map.focus(theme.level ?? null, theme.cluster);
    if (isInitial) return;
    if (!getElement("#map").contains(document.activeElement)) {
      getElement("#theme-name").focus({ preventScroll: true });
      getElement("#theme header").scrollIntoView({ block: "nearest" });
    }
    if (!matchMedia("(prefers-reduced-motion)").matches) {
      treemap.animate({ opacity: [0.2, 1], scale: [0.96, 1] }, { duration: 220, easing: "ease-out" });
    }
  };

  const showDocument = (position) => {
    const point = data.map.positions.indexOf(position);
    const example = data.examples[position];
    if (point < 0 && !example) return dialog.close();
    const { docno, title, excerpt } = example ?? { docno: data.map.docnos[point], title: data.map.titles[point] };
    const theme = themesById.get(`${data.map.levels.length - 1}-${data.map.clusters[point]}`) ?? exampleThemes.get(position);
    getElement("#document-title").textContent = title;
    getElement("#document-details").replaceChildren(createElement("bdi", {}, docno), ...(theme ? [" in ", createThemeLink(theme)] : []));
    getElement("#document-text").textContent = data.texts[position] ?? excerpt ?? "";
    if (!dialog.open) dialog.showModal();
  };

  const applyState = () => {
    const { theme: themeId, query = "", document: position } = readState();
    if (!position) isDialogInHistory = false;
    showDocument(position ? Number(position) : NaN);
    const theme = themesById.get(themeId) ?? root;
    if (theme !== currentTheme) showTheme(theme);
    if (query !== getElement("#map input").value) map.search(query);
  };

  const map = covey.createMap(getElement("#map"), data.map, {
    onDocument: (point) => openDocument(data.map.positions[point]),
    onCluster: (level, cluster) => {
      if (themesById.has(`${level}-${cluster}`)) location.hash = formatFragment({ ...readState(), theme: `${level}-${cluster}` });
      else map.focus(level, cluster);
    },
    onQuery: (query) => history.replaceState(null, "", formatFragment({ theme: "", ...readState(), query })),
  });

  dialog.onclose = () => {
    if (dialog.open || !readState().document) return;
    if (isDialogInHistory) history.back();
    else history.replaceState(null, "", formatFragment({ ...readState(), document: "" }));
  };
  getElement("#outline").onclick = ({ target }) => {
    if (target.ariaExpanded) target.ariaExpanded = String(target.ariaExpanded === "false");
  };
  document.onkeydown = (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || dialog.open || event.target.matches("input")) return;
    event.preventDefault();
    getElement("#map input").focus();
  };
  addEventListener("hashchange", applyState);
  applyState();
  new ResizeObserver(drawTreemap).observe(treemap);
}
