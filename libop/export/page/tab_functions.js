// SPDX-License-Identifier: GPL-2.0-or-later
// Each function with its own and its total amount.

/** @param {Sums} sums */
function sumFunctions(sums) {
	const {tree, block: {labels}} = sums.profile, up = sums.from(BOTTOM_UP), down = sums.from(TOP_DOWN);
	// Where the two differ, each leaves out some of a function's callers or callees.
	const above = tree.totalsByLabel(down.total, labels.length);
	const below = up === down ? above : tree.totalsByLabel(up.total, labels.length);
	const rows = labels.map((label, id) =>
		({id, label, own: 0, samples: 0, total: Math.max(above[id], below[id])}));
	tree.labels.forEach((id, node) => {
		rows[id].own += up.own[node];
		rows[id].samples += up.ownSamples[node];
	});
	return rows.filter(row => row.total && row.label.kind !== "root");
}

/** @param {Report} report @returns {Tab} */
function functionsTab(report) {
	const order = {title: "Self", descending: true};

	function render() {
		const sums = report.sums, matches = report.matches(report.profile.block.labels);
		const hasAmounts = sums.metric.unit !== "relative";
		const rows = sumFunctions(sums).filter(row => !matches || matches[row.id]);
		/** @type {Column<ReturnType<typeof sumFunctions>[0]>[]} */
		const columns = [
			numberColumn("Self", row => sums.percent(row.own), shareCell),
			numberColumn("Self amount", row => hasAmounts ? row.own : null, weight => sums.amount(weight)),
			numberColumn("Samples", row => report.countsSamples() ? row.samples : null),
			numberColumn("Total", row => sums.percent(row.total), shareCell),
			numberColumn("Total amount", row => hasAmounts ? row.total : null, weight => sums.amount(weight)),
			{title: "Function", text: true, value: row => row.label.name, cell: ({id, label, own}) =>
				make("span", {title: label.symbol || label.name},
					own && report.source.hasLines(id)
						? button(label.name, () => report.source.openFunction(id), {class: "link code"})
						: make("code", {}, label.name),
					make("span", {class: "aside"}, label.inlined ? " inlined" : ""))},
			{title: "Image", text: true, value: row => row.label.image},
		];
		return [grid(columns, rows, order),
			aside("Self is a function's own code, without what was inlined in it. Total includes all that it calls."),
			lightCallsNote(report)];
	}

	return {id: "functions", title: "Functions", selects: true, searches: true, render};
}
