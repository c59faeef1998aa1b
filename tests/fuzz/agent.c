// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Input: turns of a program with the agent. Each is a byte for the slot and its process, the
 * position in the ring (4 bytes), a size (2 bytes), and that much of daemon/agent/protocol.h.
 */
#include <sys/stat.h>

#include "daemon/agent/host/feed.h"
#include "tests/fuzz/fuzz.h"

enum { RINGS = 4, FIRST_PID = 4242, CODE_START = 0x400000, RETIRES = 0x80 };

// Stacks are unwound through the agent's own file, which is small.
static void map_code(struct recorder *recorder, const struct feed *feed)
{
	static const struct stream_event event;
	struct stat status;
	REQUIRE(stat(feed->agent, &status) == 0);
	recorder_take(recorder, &(struct record){.type = PERF_RECORD_MMAP,
						 .misc = PERF_RECORD_MISC_USER,
						 .event = &event,
						 .pid = FIRST_PID,
						 .tid = FIRST_PID,
						 .mmap = {.start = CODE_START,
							  .size = 1 << 16,
							  .inode = status.st_ino,
							  .path = feed->agent,
							  .executable = true}});
}

static void take_turn(struct feed *feed, struct recorder *recorder, struct cursor *input)
{
	uint8_t who = cursor_uint(input, 1);
	uint32_t index = who % RINGS, pid = FIRST_PID + who / RINGS % 2;
	struct agent_slot *slot = &feed->header->slots[index];
	uint8_t *ring = feed_slot(feed, index);
	slot->head = slot->tail = cursor_u32(input);
	for (size_t size = cursor_uint(input, 2); size && cursor_left(input); size--)
		ring[slot->head++ % AGENT_SLOT_SIZE] = cursor_uint(input, 1);
	slot->pid = pid;
	slot->state = SLOT_RING;
	recorder_begin_batch(recorder);
	// The records of every other turn wait, and are merged with the next.
	if (index % 2 == 0)
		recorder_end_batch(recorder, UINT64_MAX);
	if (who & RETIRES)
		feed_retire(feed, pid, 0);
}

void fuzz_agent(struct cursor input)
{
	struct session *session = fuzz_open_session();
	struct debug_search search = {0};
	struct search_paths paths = {0};
	struct recorder *recorder;
	struct feed *feed;
	REQUIRE(fuzz_accepts(feed_create(false, true, &feed)));
	REQUIRE(fuzz_accepts(recorder_create(session,
					     &(struct recorder_options){.search = &search,
									.paths = &paths,
									.recorded_ns = UINT64_MAX},
					     &recorder)));
	recorder_add_event(recorder,
			   &(struct event_declaration){.name = "synthetic", .has_addresses = true});
	feed_attach(feed, recorder, true);
	feed_start_watching(feed, &(struct waste_options){.kinds = 7}, 1000, false);
	recorder_set_origin(recorder, true, 0);
	map_code(recorder, feed);
	feed->header->slots[RINGS].pid = FIRST_PID;
	feed->header->slots[RINGS].state = SLOT_RULES;
	feed->header->slots_in_use = RINGS + 1;

	while (cursor_left(&input))
		take_turn(feed, recorder, &input);
	REQUIRE(fuzz_accepts(recorder_finish(recorder)));
	fuzz_read_back(session);
	recorder_destroy(recorder);
	feed_destroy(feed);
	session_close(session);
}
