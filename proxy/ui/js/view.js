// The middle pane shows one view at a time: a conversation, a user, or a plain page.

import { $, fill, idLabel } from "./dom.js";
import { count, dotted, number } from "./format.js";

export function showView(name, title) {
  for (const element of document.querySelectorAll("[data-view]")) {
    element.hidden = !element.dataset.view.split(" ").includes(name);
  }
  document.title = dotted(title, "Backscroll");
  fill($("title"), title ? idLabel(title) : "Inspector");
  fill($("subtitle"));
  $("subtitle").title = "";
}

export function showPage(content) {
  showView("page");
  fill($("page"), content);
}

export const usageOf = ({ input_tokens: input, cached_tokens: cached, output_tokens: output }) =>
  `${count(input, "token")} in${cached ? ` (${number(cached)} cached)` : ""}, ${number(output)} out`;
