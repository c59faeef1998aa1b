// SPDX-License-Identifier: GPL-2.0-or-later
// Source lines with their heat, and the links and excerpts by which other tabs lead to them.

const HOTTEST_LINES = 12;

/** @typedef {{own: number, total: number, label: number}} Heat `total` has what was inlined there */

/**
 * The self weight of each location.
 * @param {Sums} sums
 */
function sumLocations(sums) {
	const {places, locations} = sums.profile, weights = new Float64Array(locations.line.length);
	sums.from(FLAT).byPlace.forEach((weight, place) => weights[places.location[place]] += weight);
	return weights;
}

/**
 * By file and line. Key 0 has what is on no known line.
 * @param {Sums} sums
 */
function sumLines(sums) {
	const {locations} = sums.profile;
	/** @type {Map<number, Map<number, Heat>>} */
	const files = new Map();
	sumLocations(sums).forEach((weight, location) => {
		const counted = new Set();
		for (let at = location; weight && at; at = locations.caller[at]) {
			const line = locations.line[at], file = line && locations.file[at];
			const lines = files.get(file) || new Map();
			const heat = lines.get(line) || {own: 0, total: 0, label: locations.label[at]};
			files.set(file, lines.set(line, heat));
			heat.own += at === location ? weight : 0;
			heat.total += counted.has(heat) ? 0 : weight;
			counted.add(heat);
		}
	});
	return files;
}

/** @param {SourceFile} file */
function linesOf(file) {
	/** @type {Map<number, string>} */
	const texts = new Map();
	for (const {first, lines} of file.passages)
		lines.forEach((text, i) => texts.set(first + i, text.replace(/\r$/, "")));
	return texts;
}

class Source {
	/** @param {Report} report */
	constructor(report) {
		const {block, locations} = report.profile;
		this.report = report;
		this.byPath = new Map(block.files.map(file => [file.path, file]));
		this.labelsWithLines =
			new Set(locations.label.filter((_, at) => locations.file[at] && locations.line[at]));
		this.file = 0;
		this.line = 0; // to go to when the tab is next drawn
	}

	/** @param {number} label */
	hasLines(label) {
		return this.labelsWithLines.has(label);
	}

	/** @param {number} file @param {number} line */
	open(file, line) {
		this.file = file;
		this.line = line;
		this.report.show("source");
	}

	/**
	 * Goes to its hottest line, or if it has no samples to its first call. Other functions, such as
	 * instances of the same template, may share its lines, and their samples do not count.
	 * @param {number} label
	 */
	openFunction(label) {
		const {locations: {caller, label: labels, file, line}, block} = this.report.profile;
		/** @type {Map<string, {at: number, weight: number}>} */
		const lines = new Map();
		sumLocations(this.report.sums).forEach((weight, at) => {
			while (at && !(labels[at] === label && file[at] && line[at]))
				at = caller[at];
			if (!at)
				return;
			const key = `${file[at]}:${line[at]}`, sum = lines.get(key) || {at, weight: 0};
			sum.weight += weight;
			lines.set(key, sum);
		});
		const [best] = [...lines.values()].sort((a, b) => b.weight - a.weight || line[a.at] - line[b.at]);
		if (best)
			this.open(file[best.at], line[best.at]);
		else
			this.report.say(`The session has no line information for ${block.labels[label].name}.`);
	}

	/** @param {Place} place */
	link({file: path, line}) {
		if (!path || !line)
			return make("span", {class: "aside"}, "no line");
		const file = this.byPath.get(path), text = `${baseName(path)}:${line}`;
		return file ? button(text, () => this.open(file.id, line), {class: "link code", title: path})
			: make("code", {title: path}, text);
	}

	/**
	 * A line between its neighbours, if the page has it.
	 * @param {Place} place
	 */
	excerpt({file: path, line}) {
		const file = this.byPath.get(path || "");
		if (!file || !line)
			return null;
		const texts = linesOf(file), near = [line - 1, line, line + 1].filter(number => texts.has(number));
		return make("div", {}, this.caveat(file), near.length > 0 && make("pre", {}, ...near.map(number =>
			make("div", {class: number === line ? "hot" : ""}, `${String(number).padStart(5)}  `,
				make("span", {}, texts.get(number) || "")))));
	}

	/** @param {SourceFile} file */
	caveat({path, problem, doubt}) {
		return problem ? warning(`${baseName(path)} is not shown: ${problem}.`)
			: doubt && warning(`These may not be the lines that were compiled: ${doubt}.`);
	}

	/** @param {SourceFile} file @param {Map<number, Heat>} heats @param {number} wanted a line, or 0 */
	listing(file, heats, wanted) {
		const {sums, profile} = this.report, texts = linesOf(file);
		const numbers = [...new Set([...texts.keys(), ...heats.keys(), wanted])]
			.filter(Boolean).sort((a, b) => a - b);
		const peak = [...heats.values()].reduce((most, heat) => Math.max(most, heat.total), 0);
		const rows = numbers.map((number, i) => {
			const {own, total, label} = heats.get(number) || {own: 0, total: 0, label: 0};
			const row = make("tr", {id: `line-${number}`, tabindex: -1, class: i && numbers[i - 1] < number - 1 ? "gap" : ""},
				make("td", {class: "number", title: sums.amount(own)}, own ? formatPercent(sums.percent(own)) : ""),
				make("td", {class: "number"}, total > own ? formatPercent(sums.percent(total)) : ""),
				make("td", {class: "number aside"}, String(number)),
				texts.has(number) ? make("td", {class: "line"}, texts.get(number) || "")
					: make("td", {class: "text aside"}, label > 0 && `in ${profile.block.labels[label].name}`));
			row.style.setProperty("--heat", String(total && 0.06 + 0.44 * total / peak));
			return row;
		});
		const heads = ["Self", "With inlined", "Line"].map(title => make("th", {class: "number"}, title));
		return make("div", {class: "grid listing"}, make("table", {},
			make("thead", {}, make("tr", {}, ...heads, make("th", {class: "text"}, file.path))),
			fill(make("tbody", {}), {}, rows)));
	}

	render() {
		const {sums, profile, about} = this.report, heats = sumLines(sums);
		const sampled = profile.block.files.filter(file => heats.has(file.id) || file.id === this.file);
		const files = sampled.map(file => {
			const lines = [...heats.get(file.id) || []];
			return {file, lines, weight: lines.reduce((sum, [, heat]) => sum + heat.own, 0)};
		}).sort((a, b) => b.weight - a.weight);
		const placed = files.reduce((sum, {weight}) => sum + weight, 0);
		const unknown = placed < sums.whole &&
			aside(`${formatPercent(sums.percent(sums.whole - placed))} is in code without line information.`);
		if (!files.length)
			return [unknown, aside("Compile with -g, or install debug symbols, and record again.")];
		const shown = files.find(({file}) => file.id === this.file) ||
			files.find(({file, weight}) => file.passages.length && weight * 10 > files[0].weight) || files[0];
		const names = files.map(({file, weight}) =>
			`${formatPercent(sums.percent(weight))}  ${baseName(file.path)}${file.problem ? " (no text)" : ""}`);
		const hottest = shown.lines.filter(([, heat]) => heat.own).sort((a, b) => b[1].own - a[1].own)
			.slice(0, HOTTEST_LINES)
			.map(([line]) => button(String(line), () => goToLine(line), {class: "link"}));
		const line = this.line;
		this.line = 0;
		queueMicrotask(() => goToLine(line));
		return [make("div", {class: "tools"},
			menu("File", names, files.indexOf(shown), chosen => this.open(files[chosen].file.id, 0)),
			hottest.length > 0 && make("span", {class: "hottest"}, "Hottest lines", ...hottest), unknown),
		about.no_source && aside("The text was left out with --no-source."),
		this.caveat(shown.file), this.listing(shown.file, new Map(shown.lines), line)];
	}
}

/** @param {number} line */
function goToLine(line) {
	const row = document.getElementById(`line-${line}`);
	if (!row)
		return;
	row.focus();
	row.scrollIntoView({block: "center", inline: "start"});
}

/** @param {Report} report @returns {Tab} */
function sourceTab(report) {
	return {id: "source", title: "Source", selects: true, render: () => report.source.render()};
}
