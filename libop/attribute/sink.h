// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Where attributed samples go: the profile that is being written to a session. When its tables
 * grow large it is ended and another part begun, which keeps memory bounded. Ids of metrics and
 * shapes outlast that; all others last only while `epoch` stays the same.
 */
#pragma once

#include "libop/attribute/namer.h"
#include "libop/profile/scribe.h"
#include "libop/profile/session.h"
#include "libop/unwind/space.h"

struct sink {
	struct profile profile;
	entry_vec entries; // not yet written
	uint32_t epoch;
	struct session *session;
	struct part_writer *part; // NULL until there is something to write
	struct written written;
	struct namer *namer;
	unnamed_frames unnamed;
	id_vec first_children; // by node
	VEC(struct recent_node {
		uint64_t address;
		uint32_t parent, image, node;
	}) recent;	       // a cache in front of the tables of frames and nodes
	struct scribe *scribe; // owned; if there is one, a failure to write entries loses them
};

// Borrows the session and the search. `proc` is as for namer_create.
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

// Writes what is new. After a failure nothing is lost, and it may be called again.
struct error *sink_flush(struct sink *sink);
// The same, but ids stay as they are.
struct error *sink_write_more(struct sink *sink);
// Forgets what is not written yet, and ends the part.
void sink_discard(struct sink *sink);
// As sink_flush, and ends the part.
struct error *sink_end_part(struct sink *sink);
