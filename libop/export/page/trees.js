// SPDX-License-Identifier: GPL-2.0-or-later
// Trees as arrays, and the branches that are made from them only as far as they are looked at.

/** Node 0 is the root, and a node comes after its parent. */
class Tree {
	/** @param {Int32Array} parents @param {Int32Array} labels */
	constructor(parents, labels) {
		this.parents = parents;
		this.labels = labels;
		this.firstChild = new Int32Array(parents.length);
		this.nextSibling = new Int32Array(parents.length);
		for (let node = parents.length - 1; node > 0; node--) {
			this.nextSibling[node] = this.firstChild[parents[node]];
			this.firstChild[parents[node]] = node;
		}
	}

	/**
	 * Each node's amount with those of all below it.
	 * @param {Float64Array} own
	 */
	inclusive(own) {
		const totals = own.slice();
		for (let node = totals.length - 1; node > 0; node--)
			totals[this.parents[node]] += totals[node];
		return totals;
	}

	/**
	 * Inclusive amounts by label. A label that recurs on a path counts once.
	 * @param {Float64Array} totals by node
	 * @param {number} labelCount
	 */
	totalsByLabel(totals, labelCount) {
		const sums = new Float64Array(labelCount), open = new Int32Array(labelCount);
		for (let node = this.firstChild[0]; node;) {
			if (!open[this.labels[node]]++)
				sums[this.labels[node]] += totals[node];
			let next = this.firstChild[node];
			for (; node && !next; node = this.parents[node]) {
				open[this.labels[node]]--;
				next = this.nextSibling[node];
			}
			node = next;
		}
		return sums;
	}

	/**
	 * The amount of the stacks that hold a matching label.
	 * @param {Float64Array} totals
	 * @param {boolean[]} matches by label
	 */
	matchedTotal(totals, matches) {
		const covered = new Uint8Array(totals.length);
		let sum = 0;
		for (let node = 1; node < totals.length; node++) {
			covered[node] = covered[this.parents[node]];
			if (!covered[node] && matches[this.labels[node]]) {
				covered[node] = 1;
				sum += totals[node];
			}
		}
		return sum;
	}

	/** @param {Float64Array} totals @param {Branch | null} parent @returns {Branch} */
	topDown(totals, parent = null, node = 0) {
		return new Branch(parent, this.labels[node], totals[node], [node], branch => {
			const children = [];
			for (let child = this.firstChild[node]; child; child = this.nextSibling[child])
				if (totals[child] > 0)
					children.push(this.topDown(totals, branch, child));
			return children;
		});
	}

	/**
	 * Below the root are the sampled functions, and below each its callers.
	 * @param {Float64Array} own
	 */
	bottomUp(own) {
		/**
		 * @param {Branch} parent whose nodes are those that were sampled
		 * @param {number[]} reached the ancestor that each of those has climbed to
		 */
		const climb = (parent, reached) => {
			/** @type {Map<number, {branch: Branch, next: number[]}>} */
			const groups = new Map();
			reached.forEach((node, i) => {
				if (!node)
					return;
				let group = groups.get(this.labels[node]);
				if (!group) {
					/** @type {number[]} */
					const next = [];
					group = {branch: new Branch(parent, this.labels[node], 0, [], b => climb(b, next)), next};
					groups.set(this.labels[node], group);
				}
				group.branch.weight += own[parent.nodes[i]];
				group.branch.nodes.push(parent.nodes[i]);
				group.next.push(this.parents[node]);
			});
			return Array.from(groups.values(), group => group.branch);
		};
		const root = new Branch(null, 0, 0, [], branch => climb(branch, branch.nodes));
		own.forEach((weight, node) => {
			root.weight += weight;
			if (weight > 0)
				root.nodes.push(node);
		});
		return root;
	}
}

class Branch {
	/**
	 * @param {Branch | null} parent
	 * @param {number} label
	 * @param {number} weight
	 * @param {number[]} nodes of the tree: its own, or from the bottom up those that it sums
	 * @param {(branch: Branch) => Branch[]} expand
	 */
	constructor(parent, label, weight, nodes, expand) {
		this.parent = parent;
		/** @type {number} */
		this.depth = parent ? parent.depth + 1 : 0;
		this.label = label;
		this.weight = weight;
		this.nodes = nodes;
		this.expand = expand;
		/** @type {Branch[] | null} */
		this.expanded = null;
	}

	/** Heaviest first. @returns {Branch[]} */
	children() {
		if (!this.expanded)
			this.expanded = this.expand(this).sort((a, b) => b.weight - a.weight);
		return this.expanded;
	}

	/** From the root to this one. */
	ancestry() {
		/** @type {Branch[]} */
		const branches = [this];
		for (let at = this.parent; at; at = at.parent)
			branches.push(at);
		return branches.reverse();
	}

	/**
	 * The deepest branch that there is along a path of labels.
	 * @param {number[]} path
	 */
	follow(path) {
		/** @type {Branch} */
		let at = this;
		for (const label of path) {
			const next = at.children().find(child => child.label === label);
			if (!next)
				break;
			at = next;
		}
		return at;
	}
}
