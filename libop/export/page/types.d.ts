// SPDX-License-Identifier: GPL-2.0-or-later
// The blocks of JSON that follow the page, and what the scripts pass to each other.

type Packed = string; // see struct html_column
type Unit = "nanoseconds" | "bytes" | "events" | "relative";
type Child = Node | string | null | false;

interface Label {
	name: string;
	kind: "user" | "kernel" | "marker" | "root"; // a root is no function
	global_name?: string; // among the functions of all programs
	symbol?: string; // with parameters
	image?: string;
	inlined?: boolean; // wherever it appears
}

interface Series {
	name: string;
	unit: Unit;
	sampled: boolean;
	samples: number;
	weight: number;
	incomplete_percent: number;
	caveat: string | null;
	user_only: boolean;
}

interface Scope { commands: string[]; selection: string[] }

interface Metric extends Series {
	unit_mask: number;
	description: string;
	primary: boolean;
	uses: { shape: number; slot: number; perspectives: number; timed: boolean }[];
}

interface Thread { tid: number; process: string; name: string; rank: number | null }

interface SourceFile {
	id: number;
	path: string;
	problem: string | null;
	doubt: string | null;
	passages: { first: number; lines: string[] }[];
}

type ProfileColumn = `row_${"shape" | "thread" | "slice" | "place" | "samples"}`
	| `place_${"node" | "location"}` | `node_${"parent" | "label" | "flags"}`
	| `location_${"caller" | "label" | "file" | "line"}`;

interface ProfileBlock extends Record<ProfileColumn, Packed> {
	metrics: Metric[];
	slices: number;
	slice_us: number;
	threads: Thread[];
	row_weights: Packed[]; // by slot
	pruned_below_percent: string | null;
	labels: Label[];
	label_totals: Packed[]; // by metric, if the tree is pruned
	files: SourceFile[];
}

interface Change { before: number; after: number; noise: boolean }
interface Weights { before: number; after: number; noise: number }
type Side = Scope & Series;
type DifferenceColumn = `node_${"parent" | "label" | "noise" | "before" | "after"}`;

interface DifferenceBlock extends Record<DifferenceColumn, Packed> {
	before: Side;
	after: Side;
	exact: boolean;
	names: string[];
	pruned_below_percent: string | null;
	functions: { name: string; self: Weights; total: Weights }[];
}

// What every view has besides its figures.
interface View { remarks?: string[]; omitted_rows?: number }

interface SummaryEvent {
	name: string;
	description: string;
	samples: number | null;
	weight: number | null;
	caveat: string | null;
	unit: Unit;
	sampled: boolean;
	count: number;
	frequency: number;
	kernel: boolean;
	user: boolean;
}

interface Shares { percent: number; load_percent: number; store_percent: number }

interface Accesses extends Shares {
	samples: number;
	loads: number;
	stores: number;
	latency?: number;
	latency_percent?: number;
	remote_percent?: number;
	tlb_miss_of_known_percent?: number | null;
	mean?: number | null;
	store_mean?: number | null;
	p50?: number | null;
	p90?: number | null;
	p99?: number | null;
	latency_percents?: number[];
}

interface Place { file: string | null; line: number | null }
interface CodeAccesses extends Accesses, Place { symbol: string }
interface Memory<Row> extends View { source: string; total: Accesses; rows: Row[] }

interface DataObject extends Accesses {
	kind: string;
	name: string;
	object: string | string[];
	bytes: number | null;
	allocations: number | null;
	fields: (Shares & { field: string })[];
	contexts: (Place & Shares & { context: string[] })[];
}

interface Sharer extends Place {
	offset: number;
	tid: number;
	loads: number;
	stores: number;
	hitm_loads: number | null;
	object: string | null;
	context: string[];
}

interface SharedLine extends Shares {
	address: string;
	kind: "false" | "true" | "both";
	threads: number;
	hitm: number | null;
	remote_hitm: number | null;
	accesses: Sharer[];
}

type End<Name extends string> = Record<Name, string[]>
	& Record<`${Name}_file`, string | null> & Record<`${Name}_line`, number | null>;

type WastePair = End<"earlier"> & End<"later"> & {
	kind: string;
	percent: number;
	local_percent: number;
	time_percent?: number;
	observations?: number;
	low_percent?: number;
	high_percent?: number;
	object: string | null;
	object_kind: string | null;
	loop: string | null;
	frame_slot: boolean;
};

interface WasteShares { percents: Record<string, number | null> } // by kind

interface Histogram {
	title: string;
	unit_bytes: number | null;
	bins: number[];
	footprint: number | null;
	first_uses: number;
	miss_percents: number[];
}

type MissPair = End<"evicted"> & End<"incoming"> & { level: string; misses: number; percent: number };

interface Blocks {
	about: Scope & {
		version: string;
		notes: string[];
		bursts: string | null;
		no_source: boolean;
	};
	profile: ProfileBlock;
	difference: DifferenceBlock;
	// The rest are what opreport --format=json prints.
	summary: View & {
		cpu: string | null;
		facts: { title: string; value: string }[];
		incomplete_causes: { samples: number; cause: string; symbol: string }[];
		events: SummaryEvent[];
		metrics: SummaryEvent[];
	};
	"memory-levels": Memory<Accesses & { level?: string }>;
	"memory-lines": Memory<CodeAccesses>;
	data: View & { source: string; percent_of: string; rows: DataObject[] };
	sharing: View & { stores_apart: boolean; rows: SharedLine[] };
	redundancy: View & WasteShares & {
		rows: WastePair[];
		objects: (WasteShares & { kind: string; object: string })[];
	};
	reuse: View & {
		histograms: Record<string, Histogram>;
		shards: { tid: number | null; cpu: number | null; histograms: Record<string, Histogram> }[];
		unified?: { mean: number; median: number; deviation: number };
		levels: Record<string, unknown>;
		rows: MissPair[];
	};
	schedule: View & { rows: Record<string, number | string | null>[] };
	ibs: View & {
		rows: (Record<"samples" | "of_samples", number>
			& { value: number | null; unit: string; available: boolean; description: string })[];
	};
}

interface Column<Row> {
	title: string;
	value(row: Row): number | string | null | undefined; // what it is sorted by
	cell?(row: Row): Child;
	text?: boolean; // is aligned left, and sorted upwards at first
}

interface GridOrder { title: string; descending: boolean }

interface Tab {
	id: string;
	title: string;
	selects?: boolean; // follows the metric and the timeline
	searches?: boolean;
	render(): Child[];
}

interface FlameStyle {
	name(branch: Branch): string;
	colour(branch: Branch): string;
	describe(branch: Branch): Child[];
	open?(branch: Branch): void;
}

declare class DecompressionStream extends TransformStream<Uint8Array, Uint8Array> {
	constructor(format: string);
}
