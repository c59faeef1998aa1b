// SPDX-License-Identifier: GPL-2.0-or-later
// Memory accesses: by level and line, by data object, and by contended cache line.

/** @param {string} source @returns {Column<Accesses>[]} */
function accessColumns(source) {
	const loads = numberColumn("Loads", (/** @type {Accesses} */ row) => row.loads);
	const stores = numberColumn("Stores", (/** @type {Accesses} */ row) => row.stores);
	const ofLoads = numberColumn("Of loads", (/** @type {Accesses} */ row) => row.load_percent, shareCell);
	const ofStores = numberColumn("Of stores", (/** @type {Accesses} */ row) => row.store_percent, shareCell);
	if (source !== "hardware")
		return [numberColumn("Share", row => row.percent, shareCell), ofLoads, loads, ofStores, stores];
	/** @param {number} mean */
	const cycles = mean => mean.toFixed(1);
	return [
		numberColumn("Of latency", row => typeof row.mean === "number" ? row.latency_percent : null, shareCell),
		numberColumn("Latency", row => typeof row.mean === "number" ? row.latency : null),
		ofLoads, loads, ofStores, stores,
		numberColumn("Mean", row => row.mean, cycles),
		numberColumn("p50", row => row.p50),
		numberColumn("p90", row => row.p90),
		numberColumn("p99", row => row.p99),
		numberColumn("Mean of stores", row => row.store_mean, cycles),
		numberColumn("TLB miss", row => row.tlb_miss_of_known_percent, formatPercent),
		numberColumn("Other node", row => row.remote_percent || null, formatPercent),
		{title: "Served by", text: true, value: servedBy},
	];
}

/**
 * The levels of memory, from the fields "percent:LEVEL".
 * @param {Accesses} row
 */
function servedBy(row) {
	return Object.entries(row).filter(([field, percent]) => field.startsWith("percent:") && percent)
		.sort((a, b) => b[1] - a[1])
		.map(([field, percent]) => `${field.split(":")[1]} ${formatPercent(percent)}`).join(", ") || null;
}

/** @param {string[]} context */
function contextLine(context) {
	return make("code", {class: "context"}, callersOf(context).join(" ← "));
}

/** @param {Blocks["memory-levels"]} levels */
function levelSections({rows, total}) {
	const all = {...total, level: "All levels"};
	const timed = [all, ...rows].filter(row => row.latency_percents);
	const bins = (total.latency_percents || []).length;
	const charts = timed.map(({level, latency_percents: percents = []}) =>
		histogram(level || "", "cycles", Array.from({length: bins}, (_, bin) => percents[bin] || 0)));
	/** @type {Column<Accesses & {level?: string}>} */
	const name = {title: "Level", text: true, value: row => row.level};
	return [make("h2", {}, "Where accesses were served"), grid([...accessColumns("hardware"), name], [...rows, all]),
		charts.length > 0 && make("h2", {}, "Latency"), make("div", {class: "charts"}, ...charts)];
}

/** @param {Report} report @returns {Tab | null} */
function memoryTab(report) {
	const levels = readBlock("memory-levels"), lines = readBlock("memory-lines");
	if (!levels || !lines)
		return null;
	/** @type {Column<CodeAccesses>[]} */
	const columns = [...accessColumns(levels.source),
		{title: "Line", text: true, value: row => `${row.file}:${row.line}`, cell: row => report.source.link(row)},
		{title: "Function", text: true, value: row => row.symbol, cell: row => make("code", {}, row.symbol)}];
	const all = {...lines.total, symbol: "All code", file: null, line: null};
	return {id: "memory", title: "Memory", render: () => [
		remarksOf(levels),
		...levels.source === "hardware" ? [...levelSections(levels), omittedNote(levels)] : [],
		make("h2", {}, "By line"), grid(columns, [...lines.rows, all]), omittedNote(lines),
	]};
}

/** @param {Shares} shares */
function loadAndStoreShares({load_percent: loads, store_percent: stores}) {
	return `${formatPercent(loads)} of loads, ${formatPercent(stores)} of stores`;
}

/** @param {Report} report @param {Blocks["data"]} data @param {DataObject} object */
function objectDetails(report, data, {name, kind, object, fields, contexts}) {
	/** @param {Shares} shares @param {Child[]} rest */
	const item = (shares, ...rest) => make("li", {}, make("b", {}, formatPercent(shares.percent)),
		data.percent_of === "memory-latency" && " of latency",
		data.source === "hardware" ? ` (${loadAndStoreShares(shares)}) ` : " ", ...rest);
	const details = make("details", {}, make("summary", {}, make("code", {}, name || kind)));
	details.addEventListener("toggle", () => details.append(fill(make("ul", {}), {}, [
		Array.isArray(object) && make("li", {}, "allocated in ", contextLine(object)),
		...fields.map(use => item(use, "to ", make("code", {}, use.field))),
		...contexts.map(use => item(use, "at ", report.source.link(use), " in ", contextLine(use.context))),
	])), {once: true});
	return details;
}

/** @param {Report} report @returns {Tab | null} */
function dataTab(report) {
	const data = readBlock("data");
	if (!data)
		return null;
	/** @type {Column<DataObject>[]} */
	const columns = [...accessColumns(data.source).filter(column => !column.title.startsWith("p")),
		numberColumn("Size", row => row.bytes, bytes => formatAmount(bytes, "bytes")),
		numberColumn("Allocations", row => row.allocations),
		{title: "Kind", text: true, value: row => row.kind},
		{title: "Object", text: true, value: row => row.name, cell: row => objectDetails(report, data, row)}];
	return {id: "data", title: "Data objects", render: () => [
		remarksOf(data), aside("Open an object to see its fields and the code that touches it."),
		grid(columns, data.rows), omittedNote(data),
	]};
}

/** @param {Report} report @param {SharedLine} line @param {boolean} storesApart */
function sharedLineCard(report, line, storesApart) {
	const verdicts = {false: "False sharing", true: "True sharing", both: "True and false sharing"};
	/** @type {Column<Sharer>[]} */
	const columns = [
		numberColumn("Offset", row => row.offset),
		numberColumn("Thread", row => row.tid, String),
		numberColumn("Loads", row => row.loads),
		numberColumn("Stores", row => row.stores),
		numberColumn("HITM", row => row.hitm_loads),
		{title: "Object", text: true, value: row => row.object, cell: row => make("code", {}, row.object)},
		{title: "Code", text: true, value: row => `${row.file}:${row.line}`, cell: row =>
			make("span", {}, report.source.link(row), " in ", contextLine(row.context))},
	];
	return make("article", {class: "card"},
		make("h3", {}, storesApart ? `${verdicts[line.kind]}: ${loadAndStoreShares(line)}`
			: `${formatPercent(line.percent)} ${verdicts[line.kind]}`, make("span", {class: "aside"},
			`line ${line.address} · ${line.threads} threads`,
			line.hitm !== null &&
				` · ${formatCount(line.hitm)} HITM (${formatCount(line.remote_hitm || 0)} across nodes)`,
			line.kind === "false" && " · padding would end it")),
		grid(columns, line.accesses));
}

/** @param {Report} report @returns {Tab | null} */
function sharingTab(report) {
	const sharing = readBlock("sharing");
	return sharing && {id: "sharing", title: "Contended lines", render: () => [
		remarksOf(sharing),
		...cards(sharing.rows, line => sharedLineCard(report, line, sharing.stores_apart)),
		omittedNote(sharing),
	]};
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => Node} render
 */
function cards(items, render) {
	const list = make("div", {});
	return [list, inBatches(list, items, 10, render)];
}
