"use strict";

// At this zoom a screen pixel is a pixel of the slide, and a map unit is one too.
const FULL = 14;
const crs = L.extend({}, L.CRS.Simple, {
  transformation: new L.Transformation(2 ** -FULL, 0, 2 ** -FULL, 0),
});
const map = L.map("map", { crs, maxZoom: FULL + 2, attributionControl: false, fadeAnimation: false });
const $ = (id) => document.getElementById(id);
const point = (x, y) => L.latLng(y, x);
const area = (x, y, width, height) => L.latLngBounds(point(x, y), point(x + width, y + height));
const fetchJson = async (path) => (await fetch(path)).json();

const state = { index: null, place: 0, box: null, top: -1, layers: {}, turn: 0 };
const mapSet = () => state.index.maps[$("maps").value];
const shownCase = () => mapSet().cases[state.place];
const shownSlide = () => state.index.slides[shownCase().slide];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function tileLayer(path, zIndex, options) {
  return L.tileLayer(`${path}/{step}/{x}/{y}`, {
    step: ({ z }) => FULL - z,
    bounds: area(0, 0, ...shownSlide().size),
    maxNativeZoom: FULL,
    maxZoom: FULL + 2,
    zIndex,
    ...options,
  });
}

function setLayer(name, layer) {
  state.layers[name]?.remove();
  state.layers[name] = layer?.addTo(map);
}

function showLegend({ colours, ends, names }) {
  const coloured = (className, background) => {
    const made = element("div", { className });
    made.style.background = background;
    return made;
  };
  $("legend").replaceChildren(
    ...(names
      ? names.map((name, i) => element("div", {}, coloured("swatch", colours[i]), name))
      : [
          coloured("ramp", `linear-gradient(to right, ${colours})`),
          element("div", { className: "ends" }, ...ends.map((end) => element("small", {}, end))),
        ]),
  );
}

function flyTo(x, y, span) {
  const bounds = area(x, y, span, span);
  setLayer("mark", L.rectangle(bounds, { color: "#ffd000", weight: 3, fill: false }));
  map.flyTo(bounds.getCenter(), Math.min(map.getBoundsZoom(bounds.pad(0.5)), FULL), { duration: 0.6 });
}

async function showTop(path) {
  const { slide, span0_px: span } = shownCase();
  const turn = ++state.turn;
  const sides = Object.entries(await fetchJson(`top/${path}`)).filter(([, tiles]) => tiles.length);
  if (turn !== state.turn) return;
  const button = ([x, y, value]) =>
    element(
      "button",
      { onclick: () => flyTo(x, y, span) },
      element("img", { src: `square/${slide}/${x}/${y}/${Math.round(span)}`, alt: "A top tile" }),
      element("small", {}, +value.toPrecision(3)),
    );
  state.top = -1;
  $("top").replaceChildren(
    ...sides.flatMap(([side, tiles]) => [
      element("h3", {}, side === "for" ? "Highest tiles" : "Strongest against"),
      element("div", {}, ...tiles.map(button)),
    ]),
  );
}

function showHeat() {
  const path = `${$("maps").value}/${shownCase().slide}/${$("layer").value}`;
  const options = { opacity: +$("opacity").value, className: "crisp heat" };
  setLayer("heat", $("show-heat").checked ? tileLayer(`heat/${path}`, 3, options) : null);
  showLegend(mapSet().layers[$("layer").value]);
  showTop(path);
}

function showTissue() {
  const layer = tileLayer(`tissue/${shownCase().slide}`, 2, { className: "tissue" });
  setLayer("tissue", $("show-tissue").checked ? layer : null);
}

async function showOutlines() {
  const { slide } = shownCase();
  const { outlines, origin } = shownSlide();
  $("show-outlines").disabled = !outlines;
  setLayer("outlines", null);
  if (!outlines) return;
  const shapes = await fetchJson(`outlines/${slide}`);
  if (slide !== shownCase().slide || !$("show-outlines").checked) return;
  const layer = L.geoJSON(shapes, {
    coordsToLatLng: ([x, y]) => point(x + origin[0], y + origin[1]),
    style: { color: "#00aa3c", weight: 2.5, fill: false, className: "outline" },
    // An element, since Leaflet would read text as HTML.
    onEachFeature: ({ properties }, shape) =>
      shape.bindTooltip(element("span", {}, properties.classification.name), { sticky: true }),
  });
  setLayer("outlines", layer);
}

const scaleBar = L.control({ position: "bottomleft" });
scaleBar.onAdd = () => element("div", { className: "scale" });
scaleBar.addTo(map);
map.on("zoomend viewreset", () => {
  const microns = shownSlide().mpp * 2 ** (FULL - map.getZoom());
  const decade = 10 ** Math.floor(Math.log10(150 * microns));
  const length = decade * [5, 2, 1].find((step) => step * decade <= 150 * microns);
  const bar = scaleBar.getContainer();
  bar.style.width = `${length / microns}px`;
  bar.textContent = length < 1000 ? `${length} µm` : `${length / 1000} mm`;
});

const showWhole = () => map.fitBounds(area(...state.box), { animate: false });

async function open(place) {
  const row = $("slides").children[place];
  if (!row) return;
  $("slides").querySelector("[aria-current]")?.removeAttribute("aria-current");
  row.firstChild.setAttribute("aria-current", true);
  row.scrollIntoView({ block: "nearest" });
  const previous = state.opened;
  state.place = place;
  const own = (state.opened = shownCase());
  const { box, notice } = await fetchJson(`about/${own.slide}`);
  if (own !== shownCase()) return;
  $("name").textContent = shownSlide().name;
  $("call").textContent = [own.truth, own.call].filter(Boolean).join(", ");
  $("notice").textContent = notice;
  if (previous?.layer !== own.layer || $("layer").value === "") $("layer").value = own.layer;
  Object.keys(state.layers).forEach((name) => setLayer(name, null));
  state.box = box;
  if (previous?.slide !== own.slide) showWhole();
  map.fire("viewreset");
  setLayer("slide", tileLayer(`tile/${own.slide}`, 1, { className: "slide" }));
  showHeat();
  showTissue();
  showOutlines();
}

function filterList() {
  const wanted = $("search").value.toLowerCase();
  for (const row of $("slides").children) row.hidden = !row.textContent.toLowerCase().includes(wanted);
}

function showList() {
  const { cases, layers } = mapSet();
  const row = (own, place) =>
    element(
      "button",
      { onclick: () => open(place), className: own.wrong ? "wrong" : "" },
      state.index.slides[own.slide].name,
      element("small", {}, own.truth),
      element("small", {}, own.call),
    );
  $("slides").replaceChildren(...cases.map((own, place) => element("li", {}, row(own, place))));
  $("layer").replaceChildren(...layers.map(({ title }, value) => new Option(title, value)));
  $("layer").value = "";
  $("order").hidden = !cases.some((own) => own.error);
  filterList();
  // Another model opens on the same slide and place, so that the two can be compared.
  open(Math.max(cases.findIndex((own) => own.slide === state.opened?.slide), 0));
}

function step(direction) {
  let place = state.place + direction;
  while ($("slides").children[place]?.hidden) place += direction;
  open(place);
}

function nextTopTile() {
  const buttons = $("top").querySelectorAll("button");
  buttons[(state.top = (state.top + 1) % buttons.length)]?.click();
}

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  n: nextTopTile,
  0: showWhole,
  h: () => $("show-heat").click(),
  t: () => $("show-tissue").click(),
  a: () => $("show-outlines").click(),
};
addEventListener("keydown", (event) => {
  if (event.target.matches("#search, select") || event.ctrlKey || event.metaKey) return;
  KEYS[event.key.toLowerCase()]?.();
});
// Leaflet takes the arrows and plus and minus only while the map has the focus.
addEventListener("click", (event) => event.target.matches("#search, select, option") || $("map").focus());
$("maps").onchange = showList;
$("search").oninput = filterList;
$("layer").onchange = $("show-heat").onchange = showHeat;
$("show-tissue").onchange = showTissue;
$("show-outlines").onchange = showOutlines;
$("opacity").oninput = () => state.layers.heat?.setOpacity(+$("opacity").value);

fetchJson("index").then((index) => {
  state.index = index;
  document.title = `${index.title} - Coverslip`;
  $("maps").replaceChildren(...index.maps.map(({ title }, value) => new Option(title, value)));
  showList();
  $("map").focus();
});
