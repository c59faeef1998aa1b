// SPDX-License-Identifier: GPL-2.0-or-later
// Each function with its own and its total amount.

/** @param {Sums} sums */
function sumTotals(sums) {
	const {tree, block: {labels}} = sums.profile, up = sums.from(BOTTOM_UP), down = sums.from(TOP_DOWN);
	// Where the two differ, each leaves out some of a function's callers or callees.
	const above = tree.totalsByLabel(down.total, labels.length);
	const below = up === down ? above : tree.totalsByLabel(up.total, labels.length);
	return above.map((total, id) => Math.max(total, below[id]));
}

/**
 * A pruned tree comes with exact totals for the whole report. For a part of that, the total of a
 * function that is in a pruned context is only a lower bound.
 * @param {Sums} sums
 */
function sumFunctions(sums) {
	const {profile, metric} = sums, {labels, metrics} = profile.block, up = sums.from(BOTTOM_UP);
	const exact = profile.totals[metrics.indexOf(metric)];
	const totals = exact && !sums.isPart ? exact : sumTotals(sums);
	const kept = exact && sums.isPart && sumTotals(new Sums(profile, metric, null, new Set()));
	const rows = labels.map((label, id) =>
		({id, label, own: 0, samples: 0, total: totals[id], bound: kept && kept[id] < exact[id] ? "≥ " : ""}));
	profile.tree.labels.forEach((id, node) => {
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
		const hasAmounts = unitOf(sums.metric) !== "relative";
		const rows = sumFunctions(sums).filter(row => !matches || matches[row.id]);
		/** @param {number} weight */
		const amountCell = (weight, bound = "") =>
			make("span", {title: bound + formatCount(weight)}, bound + sums.amount(weight));
		/** @type {Column<ReturnType<typeof sumFunctions>[0]>[]} */
		const columns = [
			numberColumn("Self", row => sums.percent(row.own), shareCell),
			numberColumn("Self amount", row => hasAmounts ? row.own : null, amountCell),
			numberColumn("Samples", row => sums.metric.sampled ? row.samples : null),
			{title: "Total", value: row => row.total, cell: row => shareCell(sums.percent(row.total), row.bound)},
			{title: "Total amount", value: row => hasAmounts ? row.total : null,
				cell: row => amountCell(row.total, row.bound)},
			{title: "Function", text: true, value: row => globalName(row.label), cell: ({id, label}) =>
				make("span", {title: label.symbol || label.name},
					report.source.hasLines(id)
						? button(globalName(label), () => report.source.openFunction(id), {class: "link code"})
						: make("code", {}, globalName(label)),
					make("span", {class: "aside"}, label.inlined ? " inlined" : ""))},
			{title: "Image", text: true, value: row => row.label.image},
		];
		return [grid(columns, rows, order),
			aside("Self is a function's own code, without what was inlined in it. Total includes all that it calls."),
			sums.isPart && prunedNote(sums.profile.block, "are pruned, so totals marked ≥ may be higher, and callers may be missing")];
	}

	return {id: "functions", title: "Functions", selects: true, searches: true, render};
}
