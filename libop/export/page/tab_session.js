// SPDX-License-Identifier: GPL-2.0-or-later
// What was recorded, and the views that are one table: scheduling and the ratios of IBS.

/** @param {Report} report @returns {Tab | null} */
function sessionTab({summary}) {
	/** @type {Column<SummaryEvent>[]} */
	const events = [
		numberColumn("Count", row => row.samples),
		{title: "Amount", value: row => row.weight || 0,
			cell: row => row.weight === null ? row.caveat || "unavailable"
				: formatAmount(row.weight, unitOf(row)) + (row.caveat ? ` (${row.caveat})` : "")},
		{title: "Rate", value: row => row.frequency ? `${row.frequency} Hz` : row.count ? `1 in ${formatCount(row.count)}` : null},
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
		make("dl", {}, ...summary.facts.flatMap(({title, value}) => [make("dt", {}, title), make("dd", {}, value)])),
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
		remarksOf(schedule),
		...[["thread", "Threads"], ["cpu", "CPUs"]].flatMap(([kind, title]) =>
			[make("h2", {}, title), grid(columns, schedule.rows.filter(row => row.kind === kind))]),
		omittedNote(schedule),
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
		numberColumn("Samples", row => row.available && row.unit !== "cycles" ? row.samples : null),
		numberColumn("Of samples", row => row.available ? row.of_samples : null),
		{title: "Ratio", text: true, value: row => row.description},
	];
	return ibs && {id: "ibs", title: "IBS", render: () => [remarksOf(ibs), grid(columns, ibs.rows)]};
}
