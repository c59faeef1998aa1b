// SPDX-License-Identifier: GPL-2.0-or-later
// What was recorded, and the views that are one table: scheduling and the ratios of IBS.

/** @param {Blocks["summary"]} summary @param {boolean} isExact */
function sessionFacts(summary, isExact) {
	const facts = [
		["Command", summary.command],
		["Host", summary.host],
		["Kernel", summary.kernel],
		["CPU", summary.cpu],
		["Started", summary.start_us && new Date(summary.start_us / 1000).toUTCString()],
		["Length", !isExact && formatAmount(summary.seconds * 1e9, "nanoseconds")],
		[isExact ? "Instructions" : "Samples", formatCount(summary.samples)],
		["Lost", formatCount(summary.lost)],
		["Throttled", formatMany(summary.throttled, "time")],
		["Incomplete stacks", formatCount(summary.incomplete)],
	];
	return make("dl", {}, ...facts.filter(([, value]) => value)
		.flatMap(([title, value]) => [make("dt", {}, String(title)), make("dd", {}, String(value))]));
}

/** @param {Report} report @returns {Tab | null} */
function sessionTab({summary, about}) {
	/** @type {Column<SummaryEvent>[]} */
	const events = [
		numberColumn("Count", row => row.samples),
		{title: "Amount", value: row => row.weight || 0,
			cell: row => row.weight === null ? row.caveat || "unavailable"
				: formatAmount(row.weight, row.unit) + (row.caveat ? ` (${row.caveat})` : "")},
		{title: "Event", text: true, value: row => row.name, cell: row => make("code", {}, row.name)},
		{title: "Description", text: true, value: row =>
			row.description + (!row.kernel ? " (user mode only)" : row.user ? "" : " (kernel only)")},
	];
	/** @type {Column<Blocks["summary"]["incomplete_causes"][0]>[]} */
	const causes = [
		numberColumn("Samples", row => row.samples),
		{title: "Cause", text: true, value: row => row.cause},
		{title: "At", text: true, value: row => row.symbol, cell: row => make("code", {}, row.symbol)},
	];
	return summary && {id: "session", title: "Session", render: () => [
		sessionFacts(summary, about.exact),
		make("h2", {}, "Events"), grid(events, [...summary.events, ...summary.metrics]),
		...summary.incomplete_causes.length
			? [make("h2", {}, "Why stacks are incomplete"), grid(causes, summary.incomplete_causes)] : [],
	]};
}

/** @returns {Tab | null} */
function scheduleTab() {
	const schedule = readBlock("schedule");
	const titles = {
		run_ns: "Running", instructions: "Instructions", wait_ns: "Waiting for a CPU", sleep_ns: "Asleep",
		voluntary: "Blocked", preemptions: "Preempted", migrations: "Migrated",
		task_to_task: "Task to task", task_to_idle: "Task to idle", idle_to_task: "Idle to task",
	};
	/** @type {Column<Blocks["schedule"]["rows"][0]>[]} */
	const columns = Object.entries(titles).map(([field, title]) => numberColumn(title,
		row => row[field] === null ? null : Number(row[field]),
		value => formatAmount(value, field.endsWith("_ns") ? "nanoseconds" : "events")));
	columns.push({title: "Name", text: true,
		value: row => row.kind === "cpu" ? `CPU ${row.cpu}` : `${row.thread} ${row.tid}`});
	return schedule && {id: "schedule", title: "Scheduling", render: () => [
		...[["thread", "Threads"], ["cpu", "CPUs"]].flatMap(([kind, title]) =>
			[make("h2", {}, title), grid(columns, schedule.rows.filter(row => row.kind === kind))]),
	]};
}

/** @returns {Tab | null} */
function ibsTab() {
	const ibs = readBlock("ibs");
	/** @type {Column<Blocks["ibs"]["rows"][0]>[]} */
	const columns = [
		{title: "Value", value: row => row.value || 0, cell: ({value, unit, available}) =>
			value === null ? available ? "no samples" : "unavailable"
				: unit === "cycles" ? `${value.toFixed(1)} cycles` : `${value.toFixed(2)}%`},
		{title: "Ratio", text: true, value: row => row.description},
	];
	return ibs && {id: "ibs", title: "IBS", render: () => [grid(columns, ibs.rows)]};
}
