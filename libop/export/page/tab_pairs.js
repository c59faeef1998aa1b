// SPDX-License-Identifier: GPL-2.0-or-later
// The analyses whose findings are pairs of contexts: wasted accesses, and reuse with its evictions.

/** @typedef {{title: string, context: string[], absent?: string} & Place} PairEnd */

/** @param {Report} report @param {Child[]} heading @param {PairEnd[]} ends */
function pairCard(report, heading, ends) {
	/** @param {PairEnd} end */
	const side = end => {
		const absent = !end.context.length ? end.absent || "None."
			: end.context[end.context.length - 1] === "[incomplete]" && "Many, each too light to keep.";
		return make("section", {}, make("h4", {}, end.title, " ", !absent && report.source.link(end)),
			report.source.excerpt(end), absent ? aside(absent) : contextLine(end.context));
	};
	return make("article", {class: "card"}, make("h3", {}, ...heading),
		make("div", {class: "pair"}, ...ends.map(side)));
}

// Each kind of waste, with what it is a share of and the names of its two ends.
const WASTES = [
	{kind: "redundant", title: "Redundant", of: "loaded", ends: ["Earlier load", "Repeated load"]},
	{kind: "approximate", title: "Approximately redundant", of: "loaded", ends: ["Earlier load", "Repeated load"]},
	{kind: "spatial", title: "Spatially redundant", of: "loaded", ends: []},
	{kind: "silent", title: "Silent", of: "stored", ends: ["Earlier store", "Silent store"]},
	{kind: "approximately-silent", title: "Approximately silent", of: "stored", ends: ["Earlier store", "Silent store"]},
	{kind: "dead", title: "Dead", of: "stored", ends: ["Dead store", "Overwritten by"]},
];

/** @param {{low_percent?: number, high_percent?: number}} estimate */
function formatInterval({low_percent: low = 0, high_percent: high = 100}) {
	return `${low.toFixed(1)} to ${formatPercent(high)}`;
}

/** @param {Report} report @param {WastePair} pair */
function wasteCard(report, pair) {
	const {title, of, ends} = WASTES.filter(waste => waste.kind === pair.kind)[0];
	const remarks = [
		pair.observations === undefined ? `${formatPercent(pair.local_percent)} of what is ${of} there`
			: `${formatInterval(pair)}, by ${formatMany(pair.observations, "observation")}`,
		pair.time_percent !== undefined && `in about ${formatPercent(pair.time_percent)} of the time`,
		pair.loop && `in each round of the loop at ${pair.loop}`,
		pair.object && `main object: ${pair.object_kind === "heap" ? "heap from " : ""}${pair.object}`,
		pair.frame_slot && "in a frame slot",
	];
	return pairCard(report, [`${formatPercent(pair.percent)} of bytes ${of}: ${title.toLowerCase()}`,
		make("span", {class: "aside"}, remarks.filter(Boolean).join(" · "))], [
		{title: ends[0], context: pair.earlier, file: pair.earlier_file, line: pair.earlier_line,
			absent: "None: the memory came with that value."},
		{title: ends[1], context: pair.later, file: pair.later_file, line: pair.later_line}]);
}

/** @param {Report} report @returns {Tab | null} */
function redundancyTab(report) {
	const waste = readBlock("redundancy");
	if (!waste)
		return null;
	const kinds = WASTES.filter(({kind}) => typeof waste.percents[kind] === "number");
	const paired = kinds.filter(({ends}) => ends.length);
	/** @type {Column<Blocks["redundancy"]["objects"][0]>[]} */
	const columns = [
		...[{kind: "loaded", title: "Loaded"}, {kind: "stored", title: "Stored"}, ...kinds].map(({kind, title}) =>
			numberColumn(title, (/** @type {WasteShares} */ row) => row.percents[kind], shareCell)),
		{title: "Kind", text: true, value: row => row.kind},
		{title: "Object", text: true, value: row => row.object, cell: row => make("code", {}, row.object)}];
	let chosen = 0, slots = 0;
	/** @param {WastePair} pair */
	const isListed = pair =>
		(!chosen || pair.kind === paired[chosen - 1].kind) && (slots || !pair.frame_slot);
	return {id: "redundancy", title: "Redundancy", render: () => [
		remarksOf(waste),
		make("h2", {}, "Pairs"),
		make("div", {class: "tools"},
			menu("Kind", ["All", ...paired.map(({title}) => title)], chosen, i => report.redraw(() => chosen = i)),
			menu("Saved and spilled registers", ["Hidden", "Shown"], slots, i => report.redraw(() => slots = i))),
		...cards(waste.rows.filter(isListed), pair => wasteCard(report, pair)),
		omittedNote(waste),
		make("h2", {}, "By data object"), grid(columns, waste.objects),
	]};
}

/** @param {Histogram} reuse */
function reuseCharts({title, unit_bytes: bytes, bins, footprint, miss_percents: misses}) {
	const reuses = bins.reduce((a, b) => a + b), units = !bytes ? "instructions" : bytes > 64 ? "pages" : "lines";
	/** @param {number} count */
	const size = count => bytes ? formatAmount(count * bytes, "bytes") : `${formatCount(count)} instructions`;
	const touched = footprint !== null &&
		`footprint ${bytes ? `${formatCount(footprint)} ${units}, or ` : ""}${size(footprint)}`;
	return [make("h2", {}, title, make("span", {class: "aside"}, touched)),
		make("div", {class: "charts"},
			histogram("Reuse distance", `other ${units} between two uses`,
				misses.map((_, bin) => percentOf(bins[bin], reuses)), bins),
			binChart({
				title: "Miss ratio",
				axis: `size of a fully associative LRU cache, in ${bytes ? "bytes" : units}`,
				percents: misses,
				isCurve: true,
				tick: bin => formatPower(2 ** bin * (bytes || 1)),
				explain: bin => `${size(2 ** bin)}: ${misses[bin]}% miss`,
			}))];
}

/** @param {Report} report @returns {Tab | null} */
function reuseTab(report) {
	const reuse = readBlock("reuse");
	if (!reuse)
		return null;
	/** @type {Record<string, string>} */
	const titles = {l1i: "L1i", l2: "L2", l3: "L3", itlb: "iTLB"};
	const caches = Object.keys(reuse.levels), {unified} = reuse;
	const shards = ["All", ...reuse.shards.map(({tid, cpu}) => tid === null ? `CPU ${cpu}` : `Thread ${tid}`)];
	let shard = 0, cache = 0;
	/** @param {MissPair} pair */
	const card = pair => pairCard(report, [`${formatPercent(pair.percent)} of ${titles[pair.level]} misses`,
		make("span", {class: "aside"}, formatCount(pair.misses))], [
		{title: "Incoming", context: pair.incoming, file: pair.incoming_file, line: pair.incoming_line},
		{title: "Evicted", context: pair.evicted, file: pair.evicted_file, line: pair.evicted_line}]);
	return {id: "reuse", title: "Reuse", render: () => [
		shards.length > 2 && make("div", {class: "tools"},
			menu("Histograms of", shards, shard, i => report.redraw(() => shard = i))),
		...Object.values((shard ? reuse.shards[shard - 1] : reuse).histograms)
			.filter(({first_uses: uses}) => uses).flatMap(reuseCharts),
		unified && !shard ? make("p", {}, `In one stack, distances have a mean of ${unified.mean.toFixed(2)}, ` +
			`a median of ${unified.median} and a deviation of ${unified.deviation.toFixed(2)}.`) : null,
		make("h2", {}, "Code that evicts other code"), remarksOf(reuse),
		make("div", {class: "tools"},
			menu("Heaviest pairs of", caches.map(name => titles[name]), cache, i => report.redraw(() => cache = i))),
		...cards(reuse.rows.filter(pair => pair.level === caches[cache]), card), omittedNote(reuse),
	]};
}
