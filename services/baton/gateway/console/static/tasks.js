// The list of tasks.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { amount, date, duration, excerpt, seconds, tokens } from "./format.js";
import { poll } from "./live.js";
import {
  batchScope,
  choices,
  empty,
  heading,
  pager,
  stateBadges,
  table,
  taskUrl,
} from "./widgets.js";

export const ENDS = {
  Succeeded: "succeeded",
  Failed: "failed",
  Filtered: "filtered",
  Cancelled: "cancelled",
};

export function timeTaken({ submit_time, end_time }) {
  return duration((end_time ? seconds(end_time) : Date.now() / 1000) - seconds(submit_time));
}

const COLUMNS = {
  Task: (task) => h("a", { href: taskUrl(task.task_id) }, excerpt(task.title || "Untitled", 90)),
  // The rows of a batch have ids that begin alike.
  Id: ({ task_id }) => h("code.note", task_id.length > 16 ? `…${task_id.slice(-12)}` : task_id),
  State: stateBadges,
  Submitted: (task) => h("time", date(task.submit_time)),
  "#Time": timeTaken,
  // A record has its spending only once the task has ended.
  "#Tokens": (task) => task.end_time && tokens(task.usage),
  "#Cost": (task) => task.end_time && amount(task.usage.cost),
};

export async function tasksPage(view, { query, signal }) {
  const states = { All: "", Running: "running", ...ENDS };
  const filter = choices("State", "#/tasks", "state", states, query);
  const list = h("div.card");
  const scope = batchScope(query.batch, h("a", { href: "#/tasks" }, "Show all tasks"));
  fill(view, heading("Tasks", finder(), filter), scope, list);
  await poll(signal, async () => {
    const { state, batch, page } = query;
    const request = { state, batch_id: batch, page_size: 50, page_token: page };
    const { tasks, next_page_token } = await get("tasks", request, signal);
    const rows = tasks.length ? table(tasks, COLUMNS) : noTasks(query);
    fill(list, rows, pager("#/tasks", query, next_page_token));
  });
}

function finder() {
  const name = "Open a task by its id";
  const id = h("input", { type: "search", placeholder: name, "aria-label": name, required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = taskUrl(id.value);
  };
  return h("form", { role: "search", onsubmit }, id);
}

function noTasks({ state, batch }) {
  if (state) return empty(`No ${state} tasks`, "Choose another state.");
  if (batch) return empty("No tasks of this batch", "A row has a task once it has started.");
  return empty("No tasks yet", h("a", { href: "#/submit" }, "Submit a goal or a workflow"), ".");
}
