// SPDX-License-Identifier: GPL-2.0-or-later
// The flame graph of the selection, from the callers down or from the sampled functions up.

/**
 * The same for a name wherever it appears.
 * @param {Label} label
 */
function labelColour({name, kind, inlined}) {
	if (kind !== "user" && kind !== "kernel")
		return tint(0, 0);
	let hash = 0;
	for (let i = 0; i < name.length; i++)
		hash = (hash * 31 + name.charCodeAt(i)) % 1009;
	return tint(HUES[kind] + hash % 28, inlined ? 0.55 : 0.95);
}

/** @param {Label} label */
function labelRemarks({image, inlined}) {
	return [inlined && "inlined", image].filter(Boolean).join(", ");
}

/** @param {{pruned_below_percent: string | null}} block @param {string} fate */
function prunedNote({pruned_below_percent: percent}, fate) {
	return percent !== null && aside(`Contexts with less than ${percent}% ${fate}; opreport -t 0 keeps all.`);
}

/** @param {Report} report */
function treeNote({profile: {block}, sums: {metric}}) {
	return make("div", {}, prunedNote(block, "have [pruned] in place of their last callers"),
		metric.incomplete_percent > 0 &&
			aside(`${formatPercent(metric.incomplete_percent)} of stacks are incomplete; the Session tab says why.`));
}

/** @param {{pruned_below_percent: string | null}} block @param {number} percent @param {string} of */
function matchNote(block, percent, of) {
	return make("span", {class: "matched"}, block.pruned_below_percent !== null && "At least ",
		`${formatPercent(percent)} of ${of} is in stacks that match`);
}

/** @param {Report} report @param {boolean} isInverted @returns {Tab} */
function flameTab(report, isInverted) {
	const zoom = {path: []}, {tree, block} = report.profile, {labels} = block;

	/**
	 * A function may be inlined in one caller and not in another.
	 * @param {Branch} branch
	 * @returns {Label}
	 */
	function labelOf({label, nodes}) {
		return isInverted ? {...labels[label], name: globalName(labels[label])}
			: {...labels[label], inlined: (report.profile.flags[nodes[0]] & INLINED) > 0};
	}

	/** @param {Branch} branch */
	function describe(branch) {
		const sums = report.sums, from = sums.from(isInverted ? BOTTOM_UP : TOP_DOWN);
		const label = labelOf(branch), counts = isInverted ? from.ownSamples : from.samples;
		const samples = branch.nodes.reduce((sum, node) => sum + counts[node], 0);
		return [make("b", {}, formatPercent(sums.percent(branch.weight))),
			make("code", {}, label.symbol || label.name),
			make("span", {class: "aside"}, [
				sums.amount(branch.weight),
				sums.metric.sampled && formatMany(samples, "sample"),
				!isInverted && `self ${formatPercent(sums.percent(from.own[branch.nodes[0]]))}`,
				labelRemarks(label),
			].filter(Boolean).join(" · "))];
	}

	function render() {
		const from = report.sums.from(isInverted ? BOTTOM_UP : TOP_DOWN), matches = report.matches(labels);
		const flame = new Flame(isInverted ? tree.bottomUp(from.own) : tree.topDown(from.total), zoom, {
			name: branch => labelOf(branch).name,
			colour: branch => !matches ? labelColour(labelOf(branch))
				: tint(HUES.match, +matches[branch.label]),
			describe,
			open: branch => report.source.openFunction(branch.label),
		});
		const key = matches ? matchNote(block,
			report.sums.percent(tree.matchedTotal(from.total, matches)), "the selection")
			: legend([[tint(HUES.user + 12, 0.95), "user"], [tint(HUES.user + 12, 0.55), "inlined"],
				[tint(HUES.kernel + 12, 0.95), "kernel"]]);
		return [make("div", {class: "tools"}, aside(isInverted
			? "Sampled functions are at the top, and their callers below them."
			: "Callers are at the top, and what they call is below them."), key),
		flame.element, treeNote(report)];
	}

	const [id, title] = isInverted ? ["inverted", "Inverted"] : ["flame", "Flame graph"];
	return {id, title, selects: true, searches: true, render};
}
