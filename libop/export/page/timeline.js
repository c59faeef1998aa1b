// SPDX-License-Identifier: GPL-2.0-or-later
// A lane for each thread. Dragging selects a range of time, and a thread's name selects the thread.

const MOST_LANES = 100;

/** @typedef {{name: string, threads: number[], slices: Float64Array, weight: number}} Lane */

/** @param {Thread} thread */
function threadName({name, process, tid, rank}) {
	const title = !name || name === process ? process : `${process}/${name}`;
	return `${rank === null ? "" : `rank ${rank} `}${title} ${tid | 0}`;
}

/**
 * Busiest first. The lightest threads share the last.
 * @param {Sums} sums
 * @returns {Lane[]}
 */
function findLanes(sums) {
	const lanes = sums.activity()
		.map((slices, i) => ({
			name: threadName(sums.profile.block.threads[i]),
			threads: [i],
			slices,
			weight: slices.reduce((a, b) => a + b),
		}))
		.filter(lane => lane.weight || sums.threads.has(lane.threads[0]))
		.sort((a, b) => b.weight - a.weight);
	const last = lanes[MOST_LANES - 1];
	for (const lane of lanes.splice(MOST_LANES)) {
		last.threads.push(lane.threads[0]);
		last.name = `${formatCount(last.threads.length)} other threads`;
		last.weight += lane.weight;
		lane.slices.forEach((weight, slice) => last.slices[slice] += weight);
	}
	return lanes;
}

class Timeline {
	/** @param {Report} report */
	constructor(report) {
		const {isTimed, profile} = report.sums;
		this.report = report;
		this.slices = profile.block.slices;
		this.lanes = findLanes(report.sums);
		this.anchor = 0; // the slice at which a selection began
		this.band = make("div", {class: "band"});
		this.names = this.lanes.map(lane => button(lane.name, () => this.toggle(lane), {title: lane.name}));
		this.tracks = make("div", {class: "tracks", id: "tracks"}, ...this.drawTracks(), this.band);
		const whole = this.lanes.reduce((sum, lane) => sum + lane.weight, 0);
		const shares = this.lanes.map(lane => make("div", {}, formatPercent(percentOf(lane.weight, whole))));
		this.element = make("section", {class: "timeline", "aria-label": "Threads"},
			make("div", {class: "lanes"}, make("div", {class: "names"}, ...this.names),
				make("div", {class: "shares"}, ...shares), this.tracks),
			isTimed ? this.drawScale() : aside("This metric has totals for each thread, but no times."));
		if (isTimed)
			this.listen();
		this.update();
	}

	drawTracks() {
		const {isTimed} = this.report.sums;
		const bars = this.lanes.map(lane => isTimed ? Array.from(lane.slices) : [lane.weight]);
		const peak = Math.max(...bars.map(weights => Math.max(...weights))) || 1;
		return bars.map(weights => draw("svg", {viewBox: `0 0 ${weights.length} 1`, preserveAspectRatio: "none"},
			draw("path", {d: isTimed
				? `M0 1${weights.map(weight => `V${1 - weight / peak}h1`).join("")}V1z`
				: `M0 .2h${weights[0] / peak}V.8H0z`})));
	}

	drawScale() {
		const span = this.slices * this.report.sums.profile.block.slice_us * 1000;
		const decade = 10 ** Math.floor(Math.log10(span / 6));
		const step = decade * ([1, 2, 5].find(factor => span / (decade * factor) <= 6) || 10);
		const scale = make("div", {class: "scale"});
		for (let time = 0; time < span * 0.93; time += step) {
			const tick = make("span", {}, time ? formatAmount(time, "nanoseconds") : "0");
			tick.style.left = `${100 * time / span}%`;
			scale.append(tick);
		}
		return make("div", {class: "foot"}, make("span", {}, "Click threads, or drag a range"), scale);
	}

	listen() {
		const help = "Drag to select a range. Arrow keys move it, with Shift they resize it, and Escape clears it.";
		this.tracks.tabIndex = 0;
		this.tracks.title = help;
		this.tracks.setAttribute("role", "application");
		this.tracks.addEventListener("pointerdown", event => {
			this.anchor = this.sliceAt(event);
			this.tracks.setPointerCapture(event.pointerId);
		});
		this.tracks.addEventListener("pointermove", event => {
			if (this.tracks.hasPointerCapture(event.pointerId))
				this.showBand(this.rangeTo(event));
		});
		this.tracks.addEventListener("pointerup", event => {
			if (this.tracks.hasPointerCapture(event.pointerId))
				this.report.select({range: this.rangeTo(event)});
		});
		this.tracks.addEventListener("pointercancel", () => this.update());
		onKeys(this.tracks, {
			ArrowLeft: event => this.nudge(-1, event.shiftKey),
			ArrowRight: event => this.nudge(1, event.shiftKey),
			Escape: () => this.report.select({range: null}),
		});
	}

	/** @param {PointerEvent} event */
	sliceAt(event) {
		const {left, width} = this.tracks.getBoundingClientRect();
		const slice = Math.floor((event.clientX - left) / width * this.slices);
		return Math.max(0, Math.min(this.slices - 1, slice));
	}

	/**
	 * A click selects everything.
	 * @param {PointerEvent} event
	 */
	rangeTo(event) {
		const slice = this.sliceAt(event);
		return slice === this.anchor ? null
			: {first: Math.min(slice, this.anchor), end: Math.max(slice, this.anchor) + 1};
	}

	/** @param {number} direction @param {boolean} resizes */
	nudge(direction, resizes) {
		const step = Math.ceil(this.slices / 32), range = this.report.sums.range;
		let {first, end} = range || {first: 0, end: step};
		if (range && resizes) {
			end = Math.max(first + 1, Math.min(this.slices, end + direction * step));
		} else if (range) {
			const shift = Math.max(-first, Math.min(this.slices - end, direction * step));
			first += shift;
			end += shift;
		}
		this.report.select({range: {first, end}});
	}

	/** @param {Lane} lane */
	toggle(lane) {
		const threads = new Set(this.report.sums.threads), wasChosen = threads.has(lane.threads[0]);
		for (const thread of lane.threads)
			threads[wasChosen ? "delete" : "add"](thread);
		this.report.select({threads});
	}

	/** @param {SliceRange | null} range */
	showBand(range) {
		this.band.hidden = !range;
		if (!range)
			return;
		this.band.style.left = `${100 * range.first / this.slices}%`;
		this.band.style.width = `${100 * (range.end - range.first) / this.slices}%`;
	}

	update() {
		const {range, threads} = this.report.sums;
		this.showBand(range);
		this.lanes.forEach((lane, i) => {
			const isChosen = threads.has(lane.threads[0]);
			this.names[i].setAttribute("aria-pressed", String(isChosen));
			this.tracks.children[i].classList.toggle("left-out", threads.size > 0 && !isChosen);
		});
	}
}
