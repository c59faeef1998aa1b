// SPDX-License-Identifier: GPL-2.0-or-later
// Reading the blocks of JSON that follow the page, and drawing what all views have.

/**
 * @template {keyof Blocks} Name
 * @param {Name} name
 * @returns {Blocks[Name] | null}
 */
function readBlock(name) {
	const element = document.getElementById(`block-${name}`);
	return element && JSON.parse(element.textContent || "");
}

/**
 * The numbers of a struct html_column. They may not fit 32 bits, so there are no shifts.
 * @param {Packed} packed
 */
async function unpack(packed) {
	const text = atob(packed), deflated = new Uint8Array(text.length);
	for (let i = 0; i < text.length; i++)
		deflated[i] = text.charCodeAt(i);
	const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
	return decodeSteps(new Uint8Array(await new Response(stream).arrayBuffer()));
}

/** @param {Uint8Array} bytes */
function decodeSteps(bytes) {
	const values = new Float64Array(bytes.length);
	let count = 0;
	for (let at = 0, last = 0; at < bytes.length; count++) {
		let byte = bytes[at++], size = (byte & 127) >> 1;
		const isNegative = byte & 1;
		for (let scale = 64; byte & 128; scale *= 128) {
			byte = bytes[at++];
			size += (byte & 127) * scale;
		}
		values[count] = last += isNegative ? -size - 1 : size;
	}
	return values.subarray(0, count);
}

/** @param {Packed[]} columns of ids */
function unpackIds(...columns) {
	return Promise.all(columns.map(async packed => new Int32Array(await unpack(packed))));
}

/**
 * The sentences with which a view explains its figures.
 * @param {View} view
 */
function remarksOf({remarks = []}) {
	return make("div", {}, ...remarks.map(remark => make("p", {}, remark)));
}

/** @param {View} view */
function omittedNote({omitted_rows: count}) {
	return count ? aside(`Left out: ${formatMany(count, "lighter row")}. opreport -t 0 keeps all.`) : null;
}
