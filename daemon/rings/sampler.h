// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The source that samples with perf_event. It chooses and opens the events, has the drain empty
 * their rings, puts the records of all CPUs in order, and passes them to the recorder. It leaves
 * out samples that the kernel could not be told to leave out, and knows nothing of sessions or the
 * agent.
 */
#pragma once

#include "daemon/rings/choice.h"
#include "libop/attribute/recorder.h"

struct sampler;

// Checks the events and the right to sample. It adds to the notes for as long as it lives.
struct error *sampler_create(const struct sampling_options *options, string_vec *notes,
			     struct sampler **ret);
void sampler_destroy(struct sampler *sampler);
// The machine and the events.
const struct choice *sampler_choice(const struct sampler *sampler);
// Opens the events, disabled, and maps their rings. `log` may be NULL.
struct error *sampler_open(struct sampler *sampler, struct target target, FILE *log);
// Declares its events and facts to the recorder, which it borrows.
void sampler_declare(struct sampler *sampler, struct recorder *recorder);
// Starts its threads, and so must wait until the process is confined.
struct error *sampler_start(struct sampler *sampler);

// An eventfd that is readable when there is a batch.
int sampler_fd(const struct sampler *sampler);
bool sampler_has_backlog(const struct sampler *sampler);
// Delivers a batch, and returns the time that it completes; or 0 if none was waiting.
uint64_t sampler_take_batch(struct sampler *sampler);
// Delivers everything that has happened so far, and little that comes after.
void sampler_catch_up(struct sampler *sampler);
// Call it before each regular write. It looks for new CPUs, and reads the events' times.
void sampler_tend(struct sampler *sampler);
// The same before a write that must be whole: it catches up, and counts all losses and waits.
void sampler_settle(struct sampler *sampler);

bool sampler_is_enabled(const struct sampler *sampler);
// `is_resuming` unless the recording is only just starting: CPUs may have come meanwhile.
void sampler_enable(struct sampler *sampler, bool is_resuming);
// It settles too.
void sampler_disable(struct sampler *sampler);
// Disables it, and says why any event gave no samples.
void sampler_finish(struct sampler *sampler);
