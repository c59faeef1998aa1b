// SPDX-License-Identifier: GPL-2.0-or-later
// The call tree as an outline. At first the heavy branches are open, or those that lead to a match.

const OUTLINE = {openPercent: 5, openRows: 300, children: 50};

class Outline {
	/** @param {Report} report */
	constructor(report) {
		this.report = report;
		/** How many children of a node are shown, where the reader has said. @type {Map<number, number>} */
		this.chosen = new Map();
		/** @type {Map<number, number>} */
		this.usual = new Map();
		/** @type {Branch[]} */
		this.shown = [];
		/** @type {Branch[]} */
		this.roots = [];
		/** @type {boolean[] | null} */
		this.matches = null;
		/** By node: how many matches it or those below it have. @type {Float64Array | null} */
		this.leads = null;
		this.cursor = 0; // a node
		this.body = make("tbody", {});
		onKeys(this.body, {
			ArrowDown: () => this.step(1),
			ArrowUp: () => this.step(-1),
			Home: () => this.step(-Infinity),
			End: () => this.step(Infinity),
			ArrowRight: () => this.widen(this.current()),
			ArrowLeft: () => this.narrow(this.current()),
			Enter: () => this.toggle(this.current()),
			s: () => report.source.openFunction(this.current().label),
		});
	}

	current() {
		return this.shown.find(branch => branch.nodes[0] === this.cursor) || this.shown[0];
	}

	/**
	 * In a search, those that lead to a match; below a match, all.
	 * @param {Branch} branch
	 */
	childrenOf(branch) {
		const {leads, matches} = this;
		return leads && matches && !branch.ancestry().some(above => matches[above.label])
			? branch.children().filter(child => leads[child.nodes[0]]) : branch.children();
	}

	/** @param {Branch} branch */
	openCount({nodes: [node]}) {
		return (this.chosen.has(node) ? this.chosen : this.usual).get(node) || 0;
	}

	/** @param {Branch} branch @param {number} count */
	open(branch, count) {
		this.chosen.set(branch.nodes[0], count);
		this.list();
		this.focus(branch);
	}

	/** @param {Branch} branch */
	toggle(branch) {
		this.open(branch, this.openCount(branch) ? 0 : OUTLINE.children);
	}

	/** @param {Branch} branch */
	widen(branch) {
		const count = this.openCount(branch), children = this.childrenOf(branch);
		if (count < children.length)
			this.open(branch, count + OUTLINE.children);
		else if (children.length)
			this.focus(children[0]);
	}

	/** @param {Branch} branch */
	narrow(branch) {
		if (this.openCount(branch) && branch.children().length)
			this.open(branch, 0);
		else if (branch.parent && branch.depth > 1)
			this.focus(branch.parent);
	}

	/** @param {number} rows */
	step(rows) {
		const position = this.shown.indexOf(this.current()) + rows;
		this.focus(this.shown[Math.max(0, Math.min(this.shown.length - 1, position))]);
	}

	/** @param {Branch} branch */
	focus(branch) {
		this.body.rows[this.shown.indexOf(this.current())].tabIndex = -1;
		this.cursor = branch.nodes[0];
		const row = this.body.rows[this.shown.indexOf(branch)];
		row.tabIndex = 0;
		row.focus();
	}

	/** @param {Branch} branch */
	row(branch) {
		const {sums, profile} = this.report, node = branch.nodes[0];
		const label = profile.block.labels[branch.label], own = sums.from(TOP_DOWN).own[node];
		const count = this.openCount(branch), children = this.childrenOf(branch).length;
		const more = count > 0 && count < children &&
			button(`${formatCount(children - count)} more`, () => this.widen(branch), {class: "link", tabindex: -1});
		const name = make("td", {class: "text branch"},
			make(this.matches && this.matches[branch.label] ? "mark" : "code", {}, label.name),
			make("span", {class: "aside"}, profile.flags[node] & INLINED ? " inlined" : "",
				profile.flags[node] & RECURSIVE ? " recursive " : " "),
			more);
		name.style.setProperty("--depth", String(branch.depth - 1));
		const row = make("tr", {tabindex: -1, "aria-level": branch.depth, ...children && {"aria-expanded": count > 0}},
			make("td", {class: "number"}, shareCell(sums.percent(branch.weight))),
			make("td", {class: "number"}, sums.amount(branch.weight)),
			make("td", {class: "number"}, own ? formatPercent(sums.percent(own)) : ""),
			name, make("td", {class: "text aside"}, label.image || ""));
		row.addEventListener("click", event => event.target === more || this.toggle(branch));
		return row;
	}

	list() {
		this.shown = [];
		for (const waiting = this.roots.slice().reverse(); waiting.length;) {
			const [branch] = waiting.splice(-1);
			this.shown.push(branch);
			waiting.push(...this.childrenOf(branch).slice(0, this.openCount(branch)).reverse());
		}
		fill(this.body, {}, this.shown.map(branch => this.row(branch)));
		if (this.shown.length)
			this.body.rows[this.shown.indexOf(this.current())].tabIndex = 0;
	}

	// Heaviest first, until there are rows enough.
	openUsual() {
		const {leads, matches} = this, waiting = this.roots.slice(0, OUTLINE.children);
		this.usual.clear();
		for (let rows = 0; waiting.length && rows < OUTLINE.openRows;) {
			const [branch] = waiting.sort((a, b) => a.weight - b.weight).splice(-1);
			const isWanted = leads && matches ? leads[branch.nodes[0]] > +matches[branch.label]
				: this.report.sums.percent(branch.weight) >= OUTLINE.openPercent;
			const children = isWanted ? this.childrenOf(branch).slice(0, OUTLINE.children) : [];
			this.usual.set(branch.nodes[0], children.length);
			rows += children.length;
			waiting.push(...children);
		}
	}

	render() {
		const {tree, block} = this.report.profile, {total} = this.report.sums.from(TOP_DOWN);
		const matches = this.report.matches(block.labels);
		if (matches || this.matches)
			this.chosen.clear();
		this.matches = matches;
		this.leads = matches &&
			tree.inclusive(total.map((sum, node) => +(sum > 0 && matches[tree.labels[node]])));
		this.roots = this.childrenOf(tree.topDown(total));
		this.openUsual();
		this.list();
		const heads = ["Total", "Amount", "Self", "Function", "Image"]
			.map((title, i) => make("th", {class: i < 3 ? "number" : "text"}, title));
		return [!this.roots.length ? aside("No function matches.") : make("div", {class: "grid"},
			make("table", {role: "treegrid", "aria-label": "Call tree"},
				make("thead", {}, make("tr", {}, ...heads)), this.body)),
		aside("Click or Enter opens and closes a row, the arrow keys move, and S opens the source."),
		treeNote(this.report)];
	}
}

/** @param {Report} report @returns {Tab} */
function treeTab(report) {
	const outline = new Outline(report);
	return {id: "tree", title: "Call tree", selects: true, searches: true, render: () => outline.render()};
}
