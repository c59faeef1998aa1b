// SPDX-License-Identifier: GPL-2.0-or-later
// Tables that can be sorted, and lists that grow on request.

const GRID_ROWS = 200;

/**
 * Puts items in a container, a batch at a time, and returns the button that adds the next.
 * @template Item
 * @param {HTMLElement} container
 * @param {Item[]} items
 * @param {number} batch
 * @param {(item: Item) => Node} render
 */
function inBatches(container, items, batch, render) {
	let shown = 0;
	const grow = () => {
		container.append(...items.slice(shown, shown += batch).map(render));
		more.textContent = `Show more (${formatCount(items.length - shown)} left)`;
		more.hidden = shown >= items.length;
	};
	const more = button("", grow, {class: "more"});
	container.replaceChildren();
	grow();
	return more;
}

/**
 * A percentage on a bar of that length.
 * @param {number} percent
 */
function shareCell(percent, prefix = "") {
	const cell = make("span", {class: "share"}, prefix + formatPercent(percent));
	cell.style.setProperty("--share", `${percent}%`);
	return cell;
}

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number | null | undefined} value
 * @param {(value: number) => Child} format
 * @returns {Column<Row>}
 */
function numberColumn(title, value, format = formatCount) {
	return {title, value, cell: row => {
		const number = value(row);
		return typeof number === "number" ? format(number) : "–";
	}};
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Row[]} rows
 * @param {boolean} descending
 */
function sortRows(column, rows, descending) {
	const keyed = rows.map(row => ({row, key: column.value(row)}));
	const collator = new Intl.Collator("en", {numeric: true});
	/** @param {unknown} key */
	const rank = key => typeof key === "number" ? key : -Number.MAX_VALUE;
	keyed.sort((a, b) => (descending ? -1 : 1) *
		(column.text ? collator.compare(String(a.key), String(b.key)) : rank(a.key) - rank(b.key)));
	return keyed.map(item => item.row);
}

/**
 * Columns in which no row has a value are left out.
 * @template Row
 * @param {Column<Row>[]} allColumns
 * @param {Row[]} rows
 * @param {GridOrder} order is kept up to date, so that the next table can be given it
 */
function grid(allColumns, rows, order = {title: "", descending: true}) {
	if (!rows.length)
		return aside("There is nothing to list.");
	/** @param {unknown} value */
	const isKnown = value => value !== null && value !== undefined;
	const columns = allColumns.filter(column => rows.some(row => isKnown(column.value(row))));
	const body = make("tbody", {}), foot = make("div", {});
	/** @param {Column<Row>} column */
	const style = column => ({class: column.text ? "text" : "number"});
	/** @param {Row} row */
	const line = row => make("tr", {}, ...columns.map(column => make("td", style(column),
		column.cell ? column.cell(row) : String(isKnown(column.value(row)) ? column.value(row) : ""))));
	const show = () => {
		const by = columns.find(column => column.title === order.title);
		const direction = order.descending ? "descending" : "ascending";
		heads.forEach((head, i) => head.setAttribute("aria-sort", columns[i] === by ? direction : "none"));
		const sorted = by ? sortRows(by, rows, order.descending) : rows;
		foot.replaceChildren(inBatches(body, sorted, GRID_ROWS, line));
	};
	const heads = columns.map(column => make("th", style(column), button(column.title, () => {
		order.descending = order.title === column.title ? !order.descending : !column.text;
		order.title = column.title;
		show();
	})));
	show();
	const table = make("table", {}, make("thead", {}, make("tr", {}, ...heads)), body);
	return make("div", {class: "grid"}, table, foot);
}
