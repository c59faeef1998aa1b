// SPDX-License-Identifier: GPL-2.0-or-later
// Making elements. Strings only ever become text nodes and attribute values.
"use strict";

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Record<string, string | number | boolean>} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
	for (const [name, value] of Object.entries(attributes))
		element.setAttribute(name, String(value));
	element.replaceChildren();
	for (const child of children)
		if (child)
			element.append(child);
	return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean>} attributes
 * @param {Child[]} children
 */
function make(tag, attributes, ...children) {
	return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
function draw(tag, attributes, ...children) {
	return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {string} text
 * @param {() => void} action
 * @param {Record<string, string | number | boolean>} attributes
 */
function button(text, action, attributes = {}) {
	const element = make("button", {type: "button", ...attributes}, text);
	element.addEventListener("click", action);
	return element;
}

/**
 * A labelled menu. Its id lets it keep the focus when its tab is drawn again.
 * @param {string} title
 * @param {string[]} choices
 * @param {number} chosen
 * @param {(position: number) => void} action
 */
function menu(title, choices, chosen, action) {
	const id = `menu-${title.toLowerCase().replace(/\W+/g, "-")}`;
	const select = fill(make("select", {}), {id}, choices.map(choice => make("option", {}, choice)));
	select.selectedIndex = chosen;
	select.addEventListener("change", () => action(select.selectedIndex));
	return make("label", {class: "menu"}, title, select);
}

/** @param {Child[]} children */
function aside(...children) {
	return make("p", {class: "aside"}, ...children);
}

/** @param {string} text */
function warning(text) {
	return make("p", {class: "warning"}, text);
}

/**
 * Calls the handler of a key, if it has one and no modifier but Shift is down.
 * @param {HTMLElement} element
 * @param {Record<string, (event: KeyboardEvent) => void>} handlers
 */
function onKeys(element, handlers) {
	element.addEventListener("keydown", event => {
		if (!handlers[event.key] || event.ctrlKey || event.altKey || event.metaKey)
			return;
		event.preventDefault();
		handlers[event.key](event);
	});
}

function isDark() {
	return document.documentElement.dataset.theme === "dark";
}
