// SPDX-License-Identifier: GPL-2.0-or-later
// The frame of the page: what is selected and searched for, and which tab shows it.

/**
 * Text is found in any case; between slashes it is a regular expression.
 * @param {string} search
 */
function matcher(search) {
	const pattern = /^\/(.+)\/$/.exec(search), lower = search.toLowerCase();
	if (!pattern)
		return (/** @type {string} */ name) => name.toLowerCase().includes(lower);
	const expression = new RegExp(pattern[1]);
	return (/** @type {string} */ name) => expression.test(name);
}

/** @param {Metric} metric */
function metricTitle({name, unit_mask: mask}) {
	return mask ? `${name} (mask 0x${mask.toString(16)})` : name;
}

class Report {
	/** @param {Blocks["about"]} about @param {Profile} profile */
	constructor(about, profile) {
		const {metrics} = profile.block;
		const metric = metrics.find(({primary, weight}) => primary && weight) || metrics[0];
		this.about = about;
		this.profile = profile;
		this.summary = readBlock("summary");
		this.sums = new Sums(profile, metric, null, new Set());
		this.source = new Source(this);
		this.timeline = new Timeline(this);
		/** @type {Tab[]} */
		this.tabs = [];
		this.shown = 0;
		/** @type {((name: string) => boolean) | null} */
		this.isMatch = null;
		this.search = make("input", {type: "search", id: "search", "aria-label": "Search",
			placeholder: "Search functions (/)", title: "Part of a name, or a /regular expression/"});
		this.status = make("span", {id: "selection", role: "status"});
		this.clear = button("Select all", () => this.select({range: null, threads: new Set()}));
		this.selector = make("div", {}, make("div", {class: "tools"},
			menu("Metric", metrics.map(metricTitle), metrics.indexOf(metric), i => this.select({metric: metrics[i]})),
			this.status, this.clear), this.timeline.element);
		this.scope = aside("This tab is about the whole report. The metric and the timeline do not apply.");
		this.message = make("p", {class: "warning", role: "alert", hidden: true});
		this.tabList = make("div", {role: "tablist"});
		this.panel = make("main", {role: "tabpanel", id: "panel"});
	}

	/**
	 * Which labels the search finds; null if there is no search.
	 * @param {{name: string}[]} labels
	 */
	matches(labels) {
		const {isMatch} = this;
		return isMatch && labels.map((label, id) => id > 0 && [label.name, globalName(label)].some(isMatch));
	}

	/** @param {string} text */
	say(text) {
		this.message.textContent = text;
		this.message.hidden = !text;
	}

	/** @param {{metric?: Metric, range?: SliceRange | null, threads?: Set<number>}} change */
	select(change) {
		const {metric, range, threads} = {...this.sums, ...change};
		this.sums = new Sums(this.profile, metric, range, threads);
		if (change.metric) {
			const old = this.timeline.element;
			this.timeline = new Timeline(this);
			old.replaceWith(this.timeline.element);
		}
		this.timeline.update();
		this.redraw();
	}

	describeSelection() {
		const {range, threads, metric, whole, isPart} = this.sums, slice = this.profile.block.slice_us / 1e6;
		const digits = Math.max(0, Math.ceil(-Math.log10(slice)));
		this.clear.hidden = !isPart;
		fill(this.status, {}, [make("b", {}, this.sums.amount(whole) || "Estimated shares"), make("span", {class: "aside"}, [
			"",
			metric.sampled && formatMany(this.sums.from(TOP_DOWN).samples[0], "sample"),
			isPart ? `${formatPercent(percentOf(whole, metric.weight))} of the report` : metric.description || false,
			metric.caveat,
			metric.user_only && "user mode only",
			range && `${(range.first * slice).toFixed(digits)} to ${(range.end * slice).toFixed(digits)} s`,
			threads.size > 0 && formatMany(threads.size, "thread"),
		].filter(part => typeof part === "string").join(" · "))]);
	}

	/** @param {() => void} [change] to make first */
	redraw(change) {
		if (change)
			change();
		const tab = this.tabs[this.shown], focus = document.activeElement;
		this.say("");
		this.describeSelection();
		this.selector.hidden = !tab.selects;
		this.scope.hidden = tab.selects || !this.sums.isPart;
		this.search.hidden = !tab.searches;
		Array.from(this.tabList.children).forEach((element, i) => {
			element.setAttribute("aria-selected", String(i === this.shown));
			element.setAttribute("tabindex", i === this.shown ? "0" : "-1");
		});
		fill(this.panel, {"aria-labelledby": `tab-${tab.id}`},
			tab.selects && !this.sums.whole ? [aside("Nothing of this metric is in the selection.")] : tab.render());
		const successor = focus && !focus.isConnected && document.getElementById(focus.id);
		if (successor)
			successor.focus();
	}

	/** @param {string} id */
	show(id) {
		this.redraw(() => this.shown = Math.max(0, this.tabs.findIndex(tab => tab.id === id)));
		if (location.hash !== `#${id}`)
			location.hash = id;
	}

	/** @param {number} position */
	focusTab(position) {
		const {id} = this.tabs[(position + this.tabs.length) % this.tabs.length];
		this.show(id);
		/** @type {HTMLElement} */ (this.tabList.children[this.shown]).focus();
	}

	find() {
		try {
			this.isMatch = this.search.value ? matcher(this.search.value) : null;
		} catch (error) {
			this.say(String(error));
			return;
		}
		this.redraw();
	}

	listen() {
		this.search.addEventListener("input", () => this.find());
		onKeys(this.tabList, {
			ArrowLeft: () => this.focusTab(this.shown - 1),
			ArrowRight: () => this.focusTab(this.shown + 1),
			Home: () => this.focusTab(0),
			End: () => this.focusTab(-1),
		});
		document.addEventListener("keydown", event => {
			if (event.key !== "/" || event.target === this.search || this.search.hidden)
				return;
			event.preventDefault();
			this.search.focus();
		});
		addEventListener("hashchange", () => {
			if (location.hash !== `#${this.tabs[this.shown].id}`)
				this.showLinked();
		});
	}

	showLinked() {
		this.redraw(() => this.shown = Math.max(0, this.tabs.findIndex(tab => `#${tab.id}` === location.hash)));
	}

	/** @param {boolean} dark */
	setTheme(dark) {
		this.redraw(() => document.documentElement.dataset.theme = dark ? "dark" : "light");
	}

	heading() {
		const {commands, selection} = this.about, cpu = this.summary && this.summary.cpu;
		const title = commands.join(" · ") || "Profile";
		const files = this.profile.block.files.filter(file => file.passages.length).length;
		document.title = `${title} – oplens`;
		return make("header", {}, make("h1", {title}, title), this.search,
			button("Light/dark", () => this.setTheme(!isDark()), {id: "theme"}),
			make("p", {class: "aside", id: "contents"}, [`oplens ${this.about.version}`, cpu, files
				? `Holds the source text of sampled functions and their callers from ${formatMany(files, "file")}; opreport --no-source leaves it out`
				: "Holds no source text"].filter(Boolean).join(" · ")),
			selection.length > 0 && make("p", {id: "selected"}, "Only what was selected by ",
				make("code", {}, selection.join(" ")), " is in this report, and shares are of that."));
	}

	/** @param {HTMLElement} root */
	async mount(root) {
		const tabs = [await differenceTab(this), flameTab(this, false), flameTab(this, true), treeTab(this),
			functionsTab(this), sourceTab(this), dataTab(this), memoryTab(this), sharingTab(this),
			redundancyTab(this), reuseTab(this), scheduleTab(), ibsTab(), sessionTab(this)];
		this.tabs = tabs.flatMap(tab => tab || []);
		this.tabList.append(...this.tabs.map(({id, title}) =>
			button(title, () => this.show(id), {role: "tab", id: `tab-${id}`, "aria-controls": "panel"})));
		const {bursts} = this.about;
		const notes = [...this.about.notes, ...bursts ? [`The analyses saw only bursts of ${bursts}.`] : []];
		fill(root, {}, [this.heading(), make("div", {id: "notes"}, ...notes.map(warning)),
			make("nav", {}, this.tabList), this.selector, this.scope, this.message, this.panel]);
		const prefersDark = matchMedia("(prefers-color-scheme: dark)");
		prefersDark.addEventListener("change", () => this.setTheme(prefersDark.matches));
		document.documentElement.dataset.theme = prefersDark.matches ? "dark" : "light";
		this.listen();
		this.showLinked();
	}
}

addEventListener("DOMContentLoaded", async () => {
	const root = /** @type {HTMLElement} */ (document.getElementById("report"));
	try {
		const about = readBlock("about"), block = about && readBlock("profile");
		if (!about || !block)
			throw new Error("the file is cut short");
		await new Report(about, await loadProfile(block)).mount(root);
	} catch (error) {
		fill(root, {}, [warning(`This report cannot be shown (${error}). It needs the whole file, and a browser from 2023 or later.`)]);
	}
	root.dataset.ready = "true";
});
