// SPDX-License-Identifier: GPL-2.0-or-later
// The samples, and their sums for a metric, a range of time and some threads.

// The bits of enum perspective. They differ only for exact runs with too many contexts to keep.
const FLAT = 1, TOP_DOWN = 2, BOTTOM_UP = 4;
// The flags of a node.
const RECURSIVE = 1, INLINED = 2;

/** @param {ProfileBlock} block */
async function loadProfile(block) {
	const [shape, thread, slice, place, node, location, parent, label, flags, caller, owner, file, line] =
		await unpackIds(block.row_shape, block.row_thread, block.row_slice, block.row_place,
			block.place_node, block.place_location, block.node_parent, block.node_label, block.node_flags,
			block.location_caller, block.location_label, block.location_file, block.location_line);
	const [samples, ...weights] = await Promise.all([block.row_samples, ...block.row_weights].map(unpack));
	return {
		block,
		rows: {shape, thread, slice, place, samples, weights},
		places: {node, location},
		locations: {caller, label: owner, file, line},
		tree: new Tree(parent, label),
		flags,
		totals: await Promise.all(block.label_totals.map(unpack)),
	};
}

/** @typedef {Awaited<ReturnType<typeof loadProfile>>} Profile */
/** @typedef {{first: number, end: number}} SliceRange */

/** What is selected, with its sums. It does not change; another selection is another object. */
class Sums {
	/**
	 * @param {Profile} profile
	 * @param {Metric} metric
	 * @param {SliceRange | null} range
	 * @param {Set<number>} threads all, if it is empty
	 */
	constructor(profile, metric, range, threads) {
		this.profile = profile;
		this.metric = metric;
		this.isTimed = profile.block.slices > 1 && metric.uses.every(use => use.timed);
		this.range = this.isTimed ? range : null;
		this.threads = threads;
		this.isPart = Boolean(this.range || threads.size);
		/** @type {Map<number, ReturnType<Sums["addUp"]>>} */
		this.known = new Map();
		this.whole = this.from(TOP_DOWN).total[0];
	}

	/**
	 * By shape, the column of weights that counts.
	 * @param {number} perspective
	 */
	columns(perspective) {
		/** @type {Float64Array[]} */
		const columns = [];
		for (const use of this.metric.uses)
			if (use.perspectives & perspective)
				columns[use.shape] = this.profile.rows.weights[use.slot];
		return columns;
	}

	/** @param {number} perspective */
	addUp(perspective) {
		const {rows, places, tree, block} = this.profile, columns = this.columns(perspective);
		const {first, end} = this.range || {first: 0, end: block.slices};
		const chosen = Uint8Array.from(block.threads, (_, i) => +(!this.threads.size || this.threads.has(i)));
		const byPlace = new Float64Array(places.node.length);
		const own = new Float64Array(tree.parents.length), ownSamples = new Float64Array(own.length);
		for (let row = 0; row < rows.shape.length; row++) {
			const weights = columns[rows.shape[row]], place = rows.place[row];
			if (!weights || !chosen[rows.thread[row]] || rows.slice[row] < first || rows.slice[row] >= end)
				continue;
			byPlace[place] += weights[row];
			own[places.node[place]] += weights[row];
			ownSamples[places.node[place]] += rows.samples[row];
		}
		return {byPlace, own, ownSamples, total: tree.inclusive(own), samples: tree.inclusive(ownSamples)};
	}

	/**
	 * The sums by place and by node.
	 * @param {number} perspective
	 */
	from(perspective) {
		if (this.metric.uses.every(use => use.perspectives === (FLAT | TOP_DOWN | BOTTOM_UP)))
			perspective = TOP_DOWN;
		const sums = this.known.get(perspective) || this.addUp(perspective);
		this.known.set(perspective, sums);
		return sums;
	}

	/** The weight of each thread in each slice, whatever is selected. */
	activity() {
		const {rows, block} = this.profile, columns = this.columns(TOP_DOWN);
		const threads = block.threads.map(() => new Float64Array(block.slices));
		for (let row = 0; row < rows.shape.length; row++)
			if (columns[rows.shape[row]])
				threads[rows.thread[row]][rows.slice[row]] += columns[rows.shape[row]][row];
		return threads;
	}

	/** @param {number} weight */
	percent(weight) {
		return percentOf(weight, this.whole);
	}

	/** @param {number} weight */
	amount(weight) {
		return formatAmount(weight, unitOf(this.metric));
	}
}
