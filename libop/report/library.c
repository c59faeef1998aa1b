// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Sessions, as clients of liboplens read them: one top-down query, whose cells are handed out one
 * at a time, each with its context expanded into frames.
 */
#include "libop/report/query.h"
#include "libop/trace/oplens.h"

struct oplens_session {
	struct selection selection;
	struct reader reader;
	struct labels labels;
	struct query query;
	VEC(struct oplens_frame) frames;
	struct oplens_cost cost;
};

static struct error *read_session(struct oplens_session *session, const char *directory,
				  const char *const *specification)
{
	for (; specification && *specification; specification++)
		TRY(selection_add(&session->selection, *specification));
	TRY(selection_read(&session->selection, directory, &session->reader));
	return query_run(
		&session->query, &session->reader, &session->labels, &session->selection,
		(struct query_options){.perspective = TOP_DOWN, .merge_applications = true});
}

char *oplens_session_open(const char *directory, const char *const *specification,
			  struct oplens_session **ret)
{
	struct oplens_session *session = xcalloc(1, sizeof(*session));
	session->labels =
		(struct labels){.profile = &session->reader.profile, .style = DEMANGLE_NORMAL};
	selection_init(&session->selection);
	reader_init(&session->reader, ALL_TIME);
	struct error *error = read_session(session, directory, specification);
	if (error)
		oplens_session_close(session);
	else
		*ret = session;
	return error_to_message(error);
}

void oplens_session_close(struct oplens_session *session)
{
	if (!session)
		return;
	query_deinit(&session->query);
	labels_deinit(&session->labels);
	reader_deinit(&session->reader);
	selection_deinit(&session->selection);
	vec_free(&session->frames);
	free(session);
}

const char *oplens_session_metric(const struct oplens_session *session, size_t index)
{
	return index < session->query.shown.count ? query_shown(&session->query, index)->name
						  : NULL;
}

static void expand(struct oplens_session *session, uint32_t node)
{
	const struct profile *profile = session->query.profile;
	session->frames.count = 0;
	for (; node; node = profile_node(profile, node)->parent) {
		uint32_t id = profile_node(profile, node)->frame;
		const struct frame *frame = profile_frame(profile, id);
		const struct image_row *image = profile_image(profile, frame->image);
		for (id = profile_frame_location(profile, id); id;
		     id = profile_location(profile, id)->caller) {
			const struct location *at = profile_location(profile, id);
			vec_push(&session->frames,
				 {.context = node,
				  .image_address = frame->address,
				  .image = image->kind > IMAGE_CUT
						   ? profile_string(profile, image->path)
						   : NULL,
				  .function = label_plain(&session->labels, at->function),
				  .file = at->file ? profile_string(profile, at->file) : NULL,
				  .line = at->line,
				  .inlined = at->caller});
		}
	}
}

const struct oplens_cost *oplens_session_next(struct oplens_session *session, size_t metric,
					      size_t *position)
{
	const struct query *query = &session->query;
	while (++*position < query->cells.count) {
		const struct cell *cell = query_cell(query, *position);
		if (cell->key.of.series != metric)
			continue;
		expand(session, cell->key.node);
		session->cost = (struct oplens_cost){
			profile_string(query->profile, cell->key.process_name), session->frames.at,
			session->frames.count, cell->amount.samples, cell->amount.weight};
		return &session->cost;
	}
	return NULL;
}
