// SPDX-License-Identifier: GPL-2.0-or-later
// A flame graph on a canvas, root at the top. The work goes by what is wide enough to be seen.

const FLAME = {rowHeight: 19, leastWidth: 0.6, rowsAbove: 100, rowsBelow: 300};

/** @typedef {{branch: Branch, x: number, width: number}} Box */

class Flame {
	/**
	 * @param {Branch} root
	 * @param {{path: number[]}} zoom the labels down to the branch that fills the width; is kept up to date
	 * @param {FlameStyle} style
	 */
	constructor(root, zoom, style) {
		this.root = root;
		this.zoom = zoom;
		this.style = style;
		this.zoomed = this.cursor = root.follow(zoom.path);
		/** @type {Box[][]} */
		this.rows = [];
		this.width = 0;
		this.canvas = make("canvas", {id: "graph", tabindex: 0, role: "application", "aria-label": "Flame graph"});
		this.frame = make("div", {class: "cursor"});
		this.detail = make("div", {class: "detail", id: "flame-detail", role: "status"});
		this.reset = button("Reset zoom", () => this.zoomTo(root));
		this.deeper = aside("Stacks go deeper than is drawn. Zoom in to follow them.");
		this.element = make("div", {class: "flame"}, make("div", {class: "bar"}, this.detail, this.reset),
			make("div", {class: "boxes"}, this.canvas, this.frame), this.deeper,
			aside("Click or Enter zooms in, Escape zooms out, and the arrow keys move.",
				style.open ? " S opens the source." : null));
		this.listen();
	}

	listen() {
		const observer = new ResizeObserver(() => {
			if (!this.element.isConnected)
				observer.disconnect();
			else if (this.element.clientWidth !== this.width)
				requestAnimationFrame(() => this.paint());
		});
		observer.observe(this.element);
		queueMicrotask(() => this.paint()); // by then it is in the page
		this.canvas.addEventListener("mousemove", event => this.point(this.branchAt(event)));
		this.canvas.addEventListener("click", event => this.zoomTo(this.branchAt(event)));
		onKeys(this.canvas, {
			ArrowUp: () => this.move(this.cursor.parent),
			ArrowDown: () => this.move(this.cursor.children()[0]),
			ArrowLeft: () => this.move(this.neighbour(-1)),
			ArrowRight: () => this.move(this.neighbour(1)),
			Enter: () => this.zoomTo(this.cursor),
			Escape: () => this.zoomTo(this.root),
			s: () => this.style.open && this.style.open(this.cursor),
		});
	}

	/** @param {Branch} branch */
	rowOf(branch) {
		return branch.depth - this.rows[0][0].branch.depth;
	}

	/** @param {MouseEvent} event */
	branchAt({offsetX, offsetY}) {
		const row = this.rows[Math.floor(offsetY / FLAME.rowHeight)] || [];
		const found = row.find(box => box.x <= offsetX && offsetX < box.x + box.width);
		return found && found.branch;
	}

	/** @param {number} step */
	neighbour(step) {
		const row = this.rows[this.rowOf(this.cursor)];
		const box = row[row.findIndex(other => other.branch === this.cursor) + step];
		return box && box.branch;
	}

	/**
	 * Moves the cursor to a branch, if that is drawn.
	 * @param {Branch | null | undefined} branch
	 */
	point(branch) {
		const box = branch && (this.rows[this.rowOf(branch)] || []).find(other => other.branch === branch);
		if (!box)
			return;
		this.cursor = box.branch;
		this.frame.style.left = `${box.x}px`;
		this.frame.style.width = `${Math.max(box.width - 1, 2)}px`;
		this.frame.style.top = `${this.rowOf(box.branch) * FLAME.rowHeight}px`;
		fill(this.detail, {}, this.style.describe(box.branch));
	}

	/** @param {Branch | null | undefined} branch */
	move(branch) {
		this.point(branch);
		this.frame.scrollIntoView({block: "nearest"});
	}

	/** @param {Branch | undefined} branch */
	zoomTo(branch) {
		if (!branch)
			return;
		this.zoomed = this.cursor = branch;
		this.zoom.path = branch.ancestry().slice(1).map(step => step.label);
		this.paint();
	}

	layOut() {
		const scale = this.width / this.zoomed.weight;
		this.rows = this.zoomed.ancestry().slice(-FLAME.rowsAbove)
			.map(branch => [{branch, x: 0, width: this.width}]);
		this.deeper.hidden = true;
		for (let below = 0; below < FLAME.rowsBelow; below++) {
			const row = [];
			for (const box of this.rows[this.rows.length - 1]) {
				let x = box.x;
				for (const branch of box.branch.children()) {
					const width = branch.weight * scale;
					if (width < FLAME.leastWidth)
						break;
					row.push({branch, x, width});
					x += width;
				}
			}
			if (!row.length)
				return;
			this.rows.push(row);
		}
		this.deeper.hidden = false;
	}

	paint() {
		const pen = this.canvas.getContext("2d");
		this.width = this.element.clientWidth;
		if (!pen || !this.width)
			return;
		this.layOut();
		const height = this.rows.length * FLAME.rowHeight, density = Math.min(devicePixelRatio, 3);
		this.canvas.width = this.width * density;
		this.canvas.height = height * density;
		this.canvas.style.height = `${height}px`;
		pen.scale(density, density);
		pen.font = `12px ${getComputedStyle(this.canvas).fontFamily}`;
		const ink = getComputedStyle(this.canvas).color, letter = pen.measureText("m").width;
		this.rows.forEach((row, depth) => row.forEach(({branch, x, width}) => {
			const y = depth * FLAME.rowHeight, room = Math.floor((width - 7) / letter);
			pen.globalAlpha = branch.depth < this.zoomed.depth ? 0.55 : 1;
			pen.fillStyle = this.style.colour(branch);
			pen.fillRect(x, y, width > 3 ? width - 1 : width * 0.75, FLAME.rowHeight - 1);
			if (room < 3)
				return;
			const name = this.style.name(branch);
			pen.fillStyle = ink;
			pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, x + 3, y + 13);
		}));
		this.reset.disabled = this.zoomed === this.root;
		const cursor = this.cursor;
		this.point(this.zoomed);
		this.point(cursor);
	}
}

/**
 * A colour that the page's text can be read on.
 * @param {number} hue
 * @param {number} strength from 0, which is grey, to 1
 */
function tint(hue, strength) {
	return isDark() ? `hsl(${hue} ${strength * 62}% ${25 + strength * 12}%)`
		: `hsl(${hue} ${strength * 95}% ${88 - strength * 20}%)`;
}

const HUES = {user: 18, kernel: 195, match: 290, more: 4, less: 215};

/** @param {[string, string][]} entries colours and their meanings */
function legend(entries) {
	return make("span", {class: "legend"}, ...entries.map(([colour, meaning]) => {
		const swatch = make("i", {});
		swatch.style.background = colour;
		return make("span", {}, swatch, meaning);
	}));
}
