// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/schema.h"

// clang-format off
#define COLUMN(type, member, coding, table) \
	{offsetof(struct type, member), sizeof(((struct type *)0)->member), CODING_##coding, table}
#define NUMBER(type, member, coding) COLUMN(type, member, coding, TABLES)
#define ID(type, member, coding, table) COLUMN(type, member, coding, TABLE_##table)
#define STRING(type, member) ID(type, member, PLAIN, STRING)

const struct schema schemas[TABLES] = {
	[TABLE_IMAGE] = {sizeof(struct image_row), {
		STRING(image_row, path),
		STRING(image_row, build_id),
		NUMBER(image_row, kind, PLAIN),
		STRING(image_row, problem),
		NUMBER(image_row, size, PLAIN),
		NUMBER(image_row, mtime_ns, PLAIN),
	}},
	[TABLE_FRAME] = {sizeof(struct frame), {
		ID(frame, image, PLAIN, IMAGE),
		NUMBER(frame, address, DELTA),
		NUMBER(frame, kind, PLAIN),
	}},
	[TABLE_NODE] = {sizeof(struct node), {
		ID(node, parent, DELTA, NODE),
		ID(node, frame, PLAIN, FRAME),
	}},
	[TABLE_TASK] = {sizeof(struct task), {
		NUMBER(task, pid, DELTA),
		NUMBER(task, tid, DELTA),
		STRING(task, process_name),
		STRING(task, thread_name),
		STRING(task, cgroup),
		ID(task, application, PLAIN, IMAGE),
		NUMBER(task, rank, PLAIN),
		STRING(task, host),
	}},
	[TABLE_METRIC] = {sizeof(struct metric), {
		STRING(metric, name),
		STRING(metric, description),
		NUMBER(metric, count, PLAIN),
		NUMBER(metric, frequency_hz, PLAIN),
		NUMBER(metric, unit_mask, PLAIN),
		NUMBER(metric, flags, PLAIN),
	}},
	[TABLE_SHAPE] = {sizeof(struct shape), {
		ID(shape, rest, DELTA, SHAPE),
		ID(shape, metric, PLAIN, METRIC),
		NUMBER(shape, slot, PLAIN),
	}},
	[TABLE_FACT] = {sizeof(struct fact), {
		STRING(fact, key),
		STRING(fact, value),
	}},
	[TABLE_OBJECT] = {sizeof(struct object), {
		NUMBER(object, kind, PLAIN),
		ID(object, node, DELTA, NODE),
		ID(object, frame, DELTA, FRAME),
		STRING(object, name),
		NUMBER(object, tid, DELTA),
	}},
	[TABLE_FUNCTION] = {sizeof(struct function), {
		ID(function, image, PLAIN, IMAGE),
		ID(function, name, DELTA, STRING),
		NUMBER(function, start, DELTA),
		ID(function, file, DELTA, STRING),
		NUMBER(function, line, PLAIN),
		NUMBER(function, inlined, PLAIN),
		NUMBER(function, size, PLAIN),
	}},
	[TABLE_LOCATION] = {sizeof(struct location), {
		ID(location, caller, DELTA, LOCATION),
		ID(location, function, DELTA, FUNCTION),
		ID(location, file, DELTA, STRING),
		NUMBER(location, line, DELTA),
	}},
	[TABLE_NAMING] = {sizeof(struct naming), {
		ID(naming, frame, DELTA, FRAME),
		ID(naming, location, DELTA, LOCATION),
	}},
	[TABLE_ENTRY] = {sizeof(struct entry), {
		NUMBER(entry, time_us, DELTA),
		NUMBER(entry, count, PLAIN),
		NUMBER(entry, weight, DELTA),
		ID(entry, node, DELTA, NODE),
		ID(entry, task, PLAIN, TASK),
		ID(entry, shape, PLAIN, SHAPE),
		NUMBER(entry, cpu, PLAIN),
		NUMBER(entry, values[0], PLAIN),
		NUMBER(entry, values[1], PLAIN),
		NUMBER(entry, values[2], PLAIN),
		NUMBER(entry, values[3], PLAIN),
		NUMBER(entry, address, DELTA),
		NUMBER(entry, access, PLAIN),
		ID(entry, object, PLAIN, OBJECT),
		ID(entry, earlier, PLAIN, NODE),
		ID(entry, scope, PLAIN, FRAME),
	}},
};
// clang-format on
