// SPDX-License-Identifier: GPL-2.0-or-later
// Histograms and curves of percentages, over bins that double in size.

const CHART = {width: 440, height: 190, left: 50, right: 14, top: 10, bottom: 40};

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {string} chart.axis what the bins are of
 * @param {number[]} chart.percents
 * @param {(bin: number) => string} chart.tick
 * @param {(bin: number) => string} chart.explain
 * @param {boolean} [chart.isCurve] is drawn as a line, on a logarithmic scale
 */
function binChart({title, axis, percents, tick, explain, isCurve}) {
	const width = CHART.width - CHART.left - CHART.right, floor = CHART.height - CHART.bottom;
	const step = width / Math.max(percents.length, 1), most = Math.max(...percents);
	const top = [2, 4, 10, 20, 40, 60, 80].find(limit => limit >= most) || 100;
	const least = Math.min(10, ...percents.filter(percent => percent > 0));
	const decades = Math.min(2 - Math.floor(Math.log10(least)), 6);
	const levels = isCurve
		? Array.from({length: decades + 1}, (_, i) => Number(`1e${2 - i}`))
		: [0, top / 2, top];
	/** @param {number} percent */
	const y = percent => floor - (floor - CHART.top) *
		(isCurve ? Math.max(0, 1 + (Math.log10(percent) - 2) / decades) : percent / top);
	/** @param {number} bin */
	const x = bin => CHART.left + (bin + 0.5) * step;

	const figure = draw("svg", {viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": title});
	for (const level of levels)
		figure.append(draw("path", {class: "rule", d: `M${CHART.left} ${y(level)}h${width}`}),
			draw("text", {x: CHART.left - 5, y: y(level) + 4, "text-anchor": "end"}, `${level}%`));
	if (isCurve)
		figure.append(draw("polyline", {points: percents.map((p, bin) => `${x(bin)},${y(p)}`).join(" ")}));
	percents.forEach((percent, bin) => {
		const hint = draw("title", {}, explain(bin));
		figure.append(isCurve
			? draw("circle", {cx: x(bin), cy: y(percent), r: 3.5}, hint)
			: draw("rect", {x: x(bin) - step * 0.44, y: y(percent), width: step * 0.88, height: floor - y(percent)}, hint));
		if (bin % Math.ceil(44 / step) === 0)
			figure.append(draw("text", {x: x(bin), y: floor + 15, "text-anchor": "middle"}, tick(bin)));
	});
	figure.append(draw("text", {x: CHART.left + width / 2, y: CHART.height - 6, "text-anchor": "middle"}, axis));
	const figures = make("details", {}, make("summary", {}, "Figures"),
		make("ul", {}, ...percents.map((_, bin) => make("li", {}, explain(bin)))));
	return make("figure", {class: "chart"}, make("figcaption", {}, title), figure, figures);
}

/**
 * Bin k has the values from 2^(k-1) to below 2^k.
 * @param {string} title
 * @param {string} unit
 * @param {number[]} percents
 * @param {number[]} [counts]
 */
function histogram(title, unit, percents, counts) {
	/** @param {number} bin */
	const span = bin => bin < 2 ? bin : `${formatCount(2 ** (bin - 1))} to ${formatCount(2 ** bin - 1)}`;
	return binChart({
		title,
		axis: unit,
		percents,
		tick: bin => `<${formatPower(2 ** bin)}`,
		explain: bin => `${span(bin)} ${unit}: ${formatPercent(percents[bin])}${counts ? ` (${formatCount(counts[bin])})` : ""}`,
	});
}
