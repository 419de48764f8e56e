// Draws a pizza as SVG, at any stage from a ball of dough to a closed box.

function shape(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const disc = (r, fill, cx = 0, cy = 0) => shape("circle", { r, fill, cx, cy });
const patch = (d, fill) => shape("path", { d, fill });
const line = (d, stroke, width) =>
  shape("path", { d, stroke, "stroke-width": width, fill: "none", "stroke-linecap": "round" });
const ring = (r, stroke, width) =>
  shape("circle", { r, stroke, "stroke-width": width, fill: "none" });

export const MENU = new Map(Object.entries({
  pepperoni: () => [disc(12, "#9e2616"), disc(10.5, "#c23a22"), disc(1.6, "#e98a6b", -4, -3),
    disc(1.3, "#e98a6b", 4, -4), disc(1.7, "#8d2012", 2, 4), disc(1.1, "#e98a6b", -4, 5)],
  basil: () => [patch("M-13 0C-7-11 7-10 13 0 7 10-7 11-13 0", "#3d8b40"),
    line("M-12 0H9M-4 0 1-4M-4 0 1 4", "#8cc77e", 0.9)],
  mushrooms: () => [patch("M-11 2C-12-13 12-13 11 2H4L5 11H-5L-4 2Z", "#8a6547"),
    patch("M-9 0C-9-10 9-10 9 0H2.5L3.5 9.5H-3.5L-2.5 0Z", "#e6d2b5")],
  olives: () => [ring(4.6, "#2d2430", 4), line("M-4-2.5Q-2-5 1-4.7", "#7c6c82", 1)],
  peppers: () => [line("M-11 5Q-9-7 0-4 9-8 11 5", "#2f7d32", 4.2),
    line("M-10 4Q-8-6 0-3 8-7 10 4", "#8fcf6b", 1.2)],
  onion: () => [line("M-11 4A11 11 0 0 1 11 4", "#8e3b78", 2.8),
    line("M-7 5A7 7 0 0 1 7 5", "#c98bb9", 2)],
  ham: () => [patch("M-10-8Q0-11 10-7 8 0 10 8 0 11-10 7-8 0-10-8", "#e58f8a"),
    line("M-6-3Q0-5 6-2M-6 3Q0 1 5 4", "#f8cfc8", 1.3)],
  pineapple: () => [patch("M-10-6Q0-11 10-6L5 8Q0 6-5 8Z", "#f0ad12"),
    line("M-4-5-2 4M4-5 2 4", "#ffe58a", 1.3)],
}));

const offMenu = () => [disc(3.4, "#a8551c", -4, 1), disc(2.6, "#6f8f2e", 3, -3),
  disc(2.2, "#a8551c", 4, 4)];

export const drawTopping = (name) =>
  shape("svg", { viewBox: "-14 -14 28 28", "aria-hidden": true }, ...MENU.get(name)());

// Spreads things evenly over a circle, the way a sunflower spreads its seeds.
function scatter(count, radius, draw) {
  return Array.from({ length: count }, (_, index) => {
    const distance = radius * Math.sqrt((index + 0.5) / count);
    const transform = `rotate(${index * 137.5}) translate(${distance}) rotate(${index * 71})`;
    return shape("g", { transform }, ...draw(index));
  });
}

const around = (count, draw) => Array.from({ length: count }, (_, index) =>
  shape("g", { transform: `rotate(${(360 * index) / count})` }, draw(index)));

function box() {
  const lid = (half, fill) =>
    shape("rect", { x: -half, y: -half, width: 2 * half, height: 2 * half, rx: 8, fill });
  const label = shape("text", { y: 8, "text-anchor": "middle", fill: "#b5301b" }, "Grazie");
  return shape("g", { transform: "rotate(-6)" }, lid(84, "#c99a5f"), lid(79, "#e8c896"),
    ring(60, "#b5301b", 3), ring(53, "#2f6b43", 1.5), label);
}

// `done` names the steps that are behind this pizza.
export function drawPizza(toppings, done) {
  const svg = shape("svg", { viewBox: "-100 -100 200 200", class: "pizza", "aria-hidden": true });
  const baked = done.includes("bake");
  if (done.includes("package")) {
    svg.append(box());
  } else if (!done.includes("rise")) {
    const r = done.includes("dough") ? 62 : 44;
    svg.append(...scatter(46, 92, (index) => [disc(1 + (index % 3) * 0.7, "#fffaf0")]),
      disc(r, "#e6c993"), disc(r - 4, "#f5e2b8", -2, -3), disc(r / 2, "#faeed2", -r / 5, -r / 4));
  } else {
    svg.append(disc(96, baked ? "#cf8a3a" : "#e6c993"), disc(92, baked ? "#e7ad58" : "#f5e2b8"));
    if (baked) {
      svg.append(...around(17, (index) =>
        line(`M${index % 4} -89h${2 + ((index * 5) % 7)}`, "#a85f2288", 2.5 + (index % 3))));
    }
    svg.append(done.includes("sauce") ? disc(81, "#cb3d22") : disc(81, "#f9ebc9"));
    if (done.includes("toppings")) {
      const cheese = baked ? "#fbdc8a" : "#fdf1cd";
      svg.append(...scatter(30, 66, (index) => [disc(11 + (index % 4) * 1.5, cheese)]));
      if (baked) svg.append(...scatter(23, 68, (index) => [disc(1.5 + (index % 3), "#efb654")]));
      const kinds = toppings.map((name) => MENU.get(name.toLowerCase()) ?? offMenu);
      const count = kinds.length && Math.min(8 + 5 * kinds.length, 36);
      // Every eighth piece lies on one spiral arm, so four or eight kinds would form chains.
      const turn = (index) => (kinds.length % 4 ? index : index + Math.floor(index / 7));
      svg.append(...scatter(count, 68, (index) => kinds[turn(index) % kinds.length]()));
    }
    if (done.includes("quality")) svg.append(...around(8, () => line("M0 0V94", "#7a3d1566", 1.4)));
  }
  return svg;
}
