// SPDX-License-Identifier: GPL-2.0-or-later
// Two profiles compared: a flame graph coloured by change, and a table of functions.

/** @param {Change} change */
function formatChange({before, after, noise}) {
	const points = Math.abs(after - before).toFixed(2);
	return `${Number(points) ? after > before ? "+" : "−" : ""}${points}${noise ? " (noise)" : ""}`;
}

/** @param {Change} change */
function changeCell(change) {
	const direction = change.after > change.before ? "rise" : change.after < change.before ? "fall" : "";
	return make("span", {class: change.noise ? "aside" : direction}, formatChange(change));
}

/**
 * A change is at full strength where a cost has doubled or halved.
 * @param {Change} change
 */
function changeColour({before, after, noise}) {
	if (noise || before === after)
		return tint(0, 0);
	const size = Math.min(1, 2 * Math.abs(after - before) / Math.max(before, after));
	return tint(after > before ? HUES.more : HUES.less, 0.3 + 0.7 * size);
}

/**
 * @param {DifferenceBlock} block @param {(weights: Weights) => Change} scale
 * @param {Report["isMatch"]} isMatch @param {GridOrder} order
 */
function changeGrid({functions}, scale, isMatch, order) {
	/** @type {Column<DifferenceBlock["functions"][0]>[]} */
	const columns = [];
	for (const [title, part] of /** @type {const} */ ([["Self", "self"], ["Total", "total"]]))
		columns.push(numberColumn(`${title} before`, row => scale(row[part]).before, formatPercent),
			numberColumn(`${title} after`, row => scale(row[part]).after, formatPercent),
			{title: `${title} change`, value: row => Math.abs(scale(row[part]).after - scale(row[part]).before),
				cell: row => changeCell(scale(row[part]))});
	columns.push({title: "Function", text: true, value: row => row.name,
		cell: row => make("code", {}, row.name)});
	return grid(columns, functions.filter(row => !isMatch || isMatch(row.name)), order);
}

/** @param {string} title @param {Side} side */
function sideTile(title, side) {
	const lines = [
		[side.name, side.sampled && formatMany(side.samples, "sample"), side.caveat].filter(Boolean).join(", "),
		...side.commands.map(command => make("code", {}, command)),
		side.selection.length > 0 && `Selected by ${side.selection.join(" ")}`];
	return make("div", {class: "tile"},
		make("b", {}, [title, formatAmount(side.weight, unitOf(side))].filter(Boolean).join(": ")),
		...lines.map(line => line && make("div", {}, line)));
}

/** @param {Report} report @returns {Promise<Tab | null>} */
async function differenceTab(report) {
	const block = readBlock("difference");
	if (!block)
		return null;
	const [parents, labels, noise] = await unpackIds(block.node_parent, block.node_label, block.node_noise);
	const [before, after] = await Promise.all([block.node_before, block.node_after].map(unpack));
	const tree = new Tree(parents, labels), zoom = {path: []}, order = {title: "Self change", descending: true};
	const widths = [
		{title: "Mean of both", weights: after.map((weight, node) =>
			(percentOf(weight, after[0]) + percentOf(before[node], before[0])) / 2)},
		{title: "After", weights: after},
		{title: "Before", weights: before},
	];
	let width = 0, byShare = 0;
	/** @param {Weights} weights @returns {Change} */
	const scale = weights => ({
		before: percentOf(weights.before, before[0]),
		after: percentOf(weights.after, byShare ? after[0] : before[0]),
		noise: (weights.noise & (byShare ? 1 : 2)) > 0,
	});
	/** @param {Branch} branch */
	const changeOf = ({nodes: [node]}) =>
		scale({before: before[node], after: after[node], noise: noise[node]});
	/** @param {Branch} branch */
	const name = branch => branch.parent ? block.names[branch.label] : "all";
	/** @param {Branch} branch */
	const describe = branch => [
		make("b", {}, `${formatPercent(changeOf(branch).before)} → ${formatPercent(changeOf(branch).after)}`),
		make("code", {}, name(branch)), changeCell(changeOf(branch))];

	const render = () => {
		const matches = report.matches(block.names.map(text => ({name: text}))), {weights} = widths[width];
		const flame = new Flame(tree.topDown(weights), zoom, {name, describe, colour: branch =>
			matches ? tint(HUES.match, +matches[branch.label]) : changeColour(changeOf(branch))});
		const key = matches ? matchNote(block, percentOf(tree.matchedTotal(weights, matches), weights[0]), "the width")
			: legend([[tint(HUES.more, 1), "more"], [tint(HUES.less, 1), "less"],
				[tint(0, 0), block.exact ? "unchanged" : "within sampling noise"]]);
		return [make("div", {class: "tiles"},
			sideTile("Before", block.before), sideTile("After", block.after)),
		aside(`Percentages are of ${byShare ? "each profile's own total" : "the total before"}.`
			+ " The other tabs show the profile after."),
		make("div", {class: "tools"},
			menu("Compare", ["Amounts", "Shares"], byShare, i => report.redraw(() => byShare = i)),
			menu("Widths", widths.map(({title}) => title), width, i => report.redraw(() => width = i)), key),
		flame.element, prunedNote(block, "are not drawn"),
		changeGrid(block, scale, report.isMatch, order)];
	};
	return {id: "difference", title: "Difference", searches: true, render};
}
