// SPDX-License-Identifier: GPL-2.0-or-later
// Numbers and places, as text.

const COUNTS = new Intl.NumberFormat("en-US", {maximumFractionDigits: 0});
const THREE_DIGITS = new Intl.NumberFormat("en-US", {maximumSignificantDigits: 3, useGrouping: false});

/** @param {number} part @param {number} whole */
function percentOf(part, whole) {
	return whole ? 100 * part / whole : 0;
}

/** @param {number} percent */
function formatPercent(percent) {
	return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

/** @param {number} count */
function formatCount(count) {
	return COUNTS.format(count);
}

/** @param {number} count @param {string} noun */
function formatMany(count, noun) {
	return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} value @param {number} step @param {string[]} units */
function formatScaled(value, step, units) {
	let unit = 0;
	for (; Math.abs(value) >= 999.5 && unit + 1 < units.length; unit++)
		value /= step;
	return THREE_DIGITS.format(value) + units[unit];
}

/**
 * Bytes that were sampled are weights, of which only shares mean anything.
 * @param {{unit: Unit, sampled: boolean}} metric
 * @returns {Unit}
 */
function unitOf({unit, sampled}) {
	return unit === "bytes" && sampled ? "relative" : unit;
}

/** @param {number} value @param {Unit} unit */
function formatAmount(value, unit) {
	if (unit === "nanoseconds")
		return formatScaled(value, 1000, [" ns", " µs", " ms", " s"]);
	if (unit === "bytes")
		return formatScaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
	return unit === "relative" ? "" : formatCount(value);
}

/**
 * A power of two, briefly.
 * @param {number} value
 */
function formatPower(value) {
	return formatScaled(value, 1024, ["", "K", "M", "G", "T"]);
}

/**
 * For lists that mix programs, which may each have a main.
 * @param {{name: string, global_name?: string}} label
 */
function globalName(label) {
	return label.global_name || label.name;
}

/** @param {string} path */
function baseName(path) {
	return path.slice(path.lastIndexOf("/") + 1);
}

/**
 * The functions of a context, innermost first, as far as main. A long recursion is cut short.
 * @param {string[]} context
 */
function callersOf(context) {
	const names = context.slice(Math.max(context.lastIndexOf("main"), 0)).reverse();
	return names.flatMap((name, i) => name !== names[i - 2] || name !== names[i - 1] ? [name]
		: name === names[i - 3] ? [] : ["…"]);
}
