// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Where attributed samples go: the profile that is being written to a session. When its tables
 * grow large it is ended and another part begun, which keeps memory bounded. Ids of metrics and
 * shapes outlast that; all others last only while `epoch` stays the same.
 */
#pragma once

#include "libop/attribute/symbolizer.h"
#include "libop/profile/scribe.h"
#include "libop/profile/upkeep.h"
#include "libop/unwind/space.h"

struct sink {
	struct profile profile;
	entry_vec entries; // not yet written
	uint32_t epoch;
	struct session *session;
	struct part_writer *part; // NULL until there is something to write
	struct written written;
	struct symbolizer *symbolizer;
	unnamed_frames unnamed;
	id_vec first_children; // by node
	VEC(struct recent_node {
		uint64_t address;
		uint32_t parent, image, node;
	}) recent;	       // a cache in front of the tables of frames and nodes
	struct scribe *scribe; // owned, or NULL
	// What tells how much room the next write needs.
	uint64_t flushed_bytes,
		largest_flush;		 // the part's size at the last flush; the most it grew
	uint64_t frames_with_symbolizer; // submitted since the symbolizer was last seen idle
	string_vec
		news; // the session's, once they are noted in it; whoever tells the user takes them
};

// Borrows the session and the search. `proc` is as for symbolizer_create.
struct error *sink_init(struct sink *sink, struct session *session,
			const struct debug_search *search, const char *proc);
void sink_deinit(struct sink *sink);

// The strings of `metric` are ignored.
uint32_t sink_metric(struct sink *sink, const char *name, const char *description,
		     struct metric metric);
uint32_t sink_shape(struct sink *sink, uint32_t rest, uint32_t metric, uint32_t slot);
void sink_note(struct sink *sink, const char *format, ...) printf_like(2, 3);
// Fills in the rank and the host.
uint32_t sink_task(struct sink *sink, struct task task);
uint32_t sink_image(struct sink *sink, struct module *module);
uint32_t sink_frame(struct sink *sink, struct module *module, uint64_t address,
		    enum frame_kind kind);
uint32_t sink_child(struct sink *sink, uint32_t parent, uint32_t frame);
// The node under `parent` for an address in a module, or for unmapped code if that is NULL.
uint32_t sink_node(struct sink *sink, uint32_t parent, struct module *module, uint64_t address);
// The node under `parent` for an IMAGE_MARKER or an IMAGE_CUT.
uint32_t sink_marker(struct sink *sink, uint32_t parent, enum image_kind kind, const char *text);

/*
 * Writes what is new, and looks after the session. What the disk has no room for is held in memory,
 * and is no failure unless the session is repeatable. While the session is being removed, it leaves
 * the entries for the next call.
 */
struct error *sink_flush(struct sink *sink);
// The same, but it leaves nothing.
struct error *sink_flush_now(struct sink *sink);
// As sink_flush_now, but ids stay as they are.
struct error *sink_write_more(struct sink *sink);
// As sink_flush_now, and ends the part.
struct error *sink_end_part(struct sink *sink);
// Once the last part has been ended: waits for its names, and calls session_finish.
struct error *sink_finish(struct sink *sink);
// Reserves room for the next write, and for the names to come. An error says why there is none.
struct error *sink_reserve(struct sink *sink);
