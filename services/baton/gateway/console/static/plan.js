// A task's plan as a graph whose steps show how they stand.

import { get, path } from "./api.js";
import { fill, h, keyed } from "./dom.js";
import { graph } from "./graph.js";

/** Gives the element, and `draw`, which brings it up to date with the trail. */
export function planView(id, trail, signal, select) {
  const graphs = new Map(); // By the number of the event that holds the plan.
  const canvas = h("div.scroll");
  const scope = h("select", { "aria-label": "Whose plan", hidden: true, onchange: () => draw() });
  let selected = "";

  async function draw(step = selected) {
    selected = step;
    const scopes = new Map([...trail.plans.keys()].map((each) => [each, each]));
    keyed(scope, scopes, (each) => h("option", { value: each }, each || "The task's own plan"));
    scope.hidden = scopes.size < 2;
    const { number } = trail.plans.get(scope.value);
    if (!graphs.has(number)) {
      graphs.set(number, await get(path`tasks/${id}/graph`, { event: number }, signal));
      return draw(); // The trail may have moved on meanwhile.
    }
    fill(canvas, graph(graphs.get(number).steps, 56, node));
  }

  function node({ name, kind, needs }) {
    const pathOf = (each) => (scope.value ? `${scope.value}/${each}` : each);
    const step = pathOf(name);
    const state = trail.stateOf(step, needs.map(pathOf));
    const attributes = {
      title: needs.length ? `${name}, after ${needs.join(", ")}` : name,
      "data-state": state,
      "data-place": step,
      "aria-pressed": String(step === selected),
      onclick: () => select(step === selected ? "" : step),
    };
    return h("button.node", attributes, h("strong", name), h("span", `${kind} · ${state}`));
  }

  return { element: h("div.page", scope, canvas), draw };
}
