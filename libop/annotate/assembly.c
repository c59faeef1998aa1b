// SPDX-License-Identifier: GPL-2.0-or-later
/* Annotated assembly: the functions that have costs, image by image, laid out as by objdump. */
#include <inttypes.h>

#include "libop/annotate/interleave.h"
#include "libop/base/sort.h"
#include "libop/base/text.h"

enum { MOST_BY_COST = 50 }; // an image with more functions has them in the order of addresses

// The cost of one address.
struct spot {
	uint64_t address;
	const struct row *row;
};

typedef VEC(struct spot) spots;

struct lister {
	struct page page;
	struct interleaver interleaver;
	struct group images, functions, addresses;
	VEC(spots) spots_of; // by function
	struct amount *sum;
	struct binary *binary;
	byte_vec code;
	// Of the present function.
	const char *name;
	uint64_t start, size;
	const struct spot *next, *end;
};

static void lister_init(struct lister *lister, const struct annotation *annotation,
			const struct query *query, string_vec *warnings)
{
	*lister = (struct lister){.sum = xcalloc(query->columns.count, sizeof(struct amount))};
	page_init(&lister->page, annotation, query, warnings);
	interleaver_init(&lister->interleaver, &lister->page);
	group_cells(&lister->images, query, BY_IMAGE);
	group_cells(&lister->functions, query, BY_FUNCTION);
	group_cells(&lister->addresses, query, BY_ADDRESS);
	rows_sort(&lister->images.rows, query, &(struct sort_order){0});
	vec_extend(&lister->spots_of, profile_count(query->profile, TABLE_FUNCTION));
	vec_each (row, &lister->addresses.rows) {
		const struct frame *frame = profile_frame(query->profile, (*row)->key.frame);
		if (frame->kind == FRAME_CODE)
			vec_push(&lister->spots_of.at[(*row)->key.function],
				 {frame->address, *row});
	}
}

static void lister_deinit(struct lister *lister)
{
	vec_each (list, &lister->spots_of)
		vec_free(list);
	vec_free(&lister->spots_of);
	vec_free(&lister->code);
	free(lister->sum);
	group_deinit(&lister->images);
	group_deinit(&lister->functions);
	group_deinit(&lister->addresses);
	interleaver_deinit(&lister->interleaver);
	page_deinit(&lister->page);
}

// The costs of the next spots that lie at one address, added to the sum.
static bool take_spots(struct lister *lister, uint64_t address)
{
	const struct spot *first = lister->next;
	for (; lister->next < lister->end && lister->next->address == address; lister->next++)
		amounts_add(lister->sum, lister->next->row->amounts, lister->page.widths.count);
	return lister->next > first;
}

static void write_reference(struct lister *lister, const struct instruction_text *instruction)
{
	FILE *out = lister->page.out;
	uint64_t offset = instruction->target - lister->start;
	if (instruction->reference == REFERENCE_DATA)
		fprintf(out, "        # %" PRIx64, instruction->target);
	bool inside = offset < lister->size;
	const char *label =
		inside ? lister->name : binary_label(lister->binary, instruction->target);
	if (!*label)
		return;
	fputs(" <", out);
	text_write(out, label, ESCAPE_TERMINAL);
	if (inside && offset)
		fprintf(out, "+0x%" PRIx64, offset);
	fputc('>', out);
}

// Returns the address after it.
static uint64_t write_instruction(struct lister *lister, uint64_t address, const uint8_t *code,
				  size_t size)
{
	const struct page *page = &lister->page;
	struct instruction_text instruction = {.text = "(not in the file)", .length = 1};
	if (size)
		arch_describe(lister->binary->file->arch, page->annotation->syntax, code, size,
			      address, &instruction);
	interleaver_write(&lister->interleaver, address);
	memset(lister->sum, 0, page->widths.count * sizeof(*lister->sum));
	bool has_cost = take_spots(lister, address);
	// A frame that stands for a call has the address of its last byte.
	if (instruction.calls)
		has_cost |= take_spots(lister, address + instruction.length - 1);
	page_margin(page, has_cost ? lister->sum : NULL);
	fprintf(page->out, "%8" PRIx64 ":\t", address);
	if (page->annotation->with_bytes && size) {
		for (size_t i = 0; i < instruction.length; i++)
			fprintf(page->out, "%02x ", code[i]);
		fprintf(page->out, "%*s\t", 3 * MAX(7 - instruction.length, 0), "");
	}
	fputs(instruction.text, page->out);
	if (instruction.reference)
		write_reference(lister, &instruction);
	fputc('\n', page->out);
	return address + instruction.length;
}

// Outside known bounds, only an address that ran is sure to begin an instruction.
static void write_strays(struct lister *lister, uint64_t last)
{
	for (uint64_t after = 0; lister->next < lister->end && lister->next->address <= last;) {
		uint64_t address = lister->next->address;
		if (address != after)
			page_line(&lister->page, TINT_NONE, "\t...");
		binary_read(lister->binary, address, ARCH_LONGEST_INSTRUCTION, &lister->code);
		after = write_instruction(lister, address, lister->code.at, lister->code.count);
	}
}

static void write_body(struct lister *lister)
{
	binary_read(lister->binary, lister->start, lister->size, &lister->code);
	for (uint64_t offset = 0; offset < lister->code.count;) {
		uint64_t after =
			write_instruction(lister, lister->start + offset, lister->code.at + offset,
					  lister->code.count - offset);
		// Data among the code, or a jump past a prefix, puts the decoder out of step.
		if (lister->next < lister->end)
			after = MIN(after, lister->next->address);
		offset = after - lister->start;
	}
}

static void write_function(struct lister *lister, const struct row *row)
{
	const struct page *page = &lister->page;
	const struct function *function = profile_function(page->query->profile, row->key.function);
	spots *list = &lister->spots_of.at[row->key.function];
	vec_reserve(list, 1);
	vec_sort_by_key(list);
	lister->next = list->at;
	lister->end = list->at + list->count;
	lister->name = label_symbol(page->query->labels, row->key.function);
	lister->start = function->start;
	lister->size = function->name ? binary_function_size(lister->binary, function->start) : 0;
	autofree char *name = text_escape(lister->name, ESCAPE_TERMINAL);
	page_line(page, TINT_NONE, "%s", "");
	page_tint(page, TINT_COMMENT);
	fprintf(page->out,
		"%0*" PRIx64 " <%s>: /* %s total: ", 2 * lister->binary->file->arch->word,
		function->start, name, name);
	page_amounts(page, row->amounts);
	fputs(" */", page->out);
	page_tint(page, TINT_NONE);
	fputc('\n', page->out);
	interleaver_begin_function(&lister->interleaver);
	if (!lister->size)
		page_line(
			page, TINT_COMMENT,
			"/* No symbol or unwind table gives the bounds of this code, so only instructions with samples are shown. */");
	if (lister->start)
		write_strays(lister, lister->start - 1);
	write_body(lister);
	write_strays(lister, UINT64_MAX);
}

static void write_functions(struct lister *lister, const struct row *image, row_vec *functions)
{
	const struct page *page = &lister->page;
	const struct profile *profile = page->query->profile;
	rows_sort(
		functions, page->query,
		&(struct sort_order){.keys = {SORT_VMA}, .count = functions->count > MOST_BY_COST});
	page_heading(page, "Output annotated assembly listing with samples\n");
	page_line(page, TINT_NONE, "%s", "");
	page_line(page, TINT_NONE, "%s:     file format %s",
		  profile_string(profile, profile_image(profile, image->key.image)->path),
		  arch_file_format(lister->binary->file->arch));
	interleaver_begin_binary(&lister->interleaver, lister->binary);
	const char *shown = NULL;
	vec_each (row, functions) {
		if (binary_trouble(lister->binary))
			break;
		const char *section = binary_section(
			lister->binary, profile_function(profile, (*row)->key.function)->start);
		if (section && section != shown) {
			page_line(page, TINT_NONE, "%s", "");
			page_line(page, TINT_NONE, "Disassembly of section %s:", section);
		}
		shown = section;
		write_function(lister, *row);
	}
	if (binary_trouble(lister->binary))
		page_warn_image(&lister->page, image, "is listed only in part: %s",
				binary_trouble(lister->binary));
	interleaver_end_binary(&lister->interleaver, image);
}

// Whether it could be listed.
static bool write_image(struct lister *lister, const struct row *image, row_vec *functions)
{
	const struct query *query = lister->page.query;
	cleanup(binary_deinit) struct binary binary;
	binary_init(&binary, query->profile, image->key.image, lister->page.annotation->view.paths,
		    query->labels->style);
	if (binary.problem) {
		const struct image_row *row = profile_image(query->profile, image->key.image);
		page_warn_image(&lister->page, image, "cannot be disassembled: %s%s",
				binary.problem,
				row->kind == IMAGE_FILE && !row->problem
					? "; --image-path finds a copy of what ran elsewhere"
					: "");
		return false;
	}
	lister->binary = &binary;
	write_functions(lister, image, functions);
	lister->binary = NULL;
	return true;
}

struct error *annotate_assembly(const struct annotation *annotation, const struct query *query,
				string_vec *warnings)
{
	cleanup(lister_deinit) struct lister lister;
	lister_init(&lister, annotation, query, warnings);
	bool any_passed = false, any_listed = false;
	vec_each (image, &lister.images.rows) {
		autovec row_vec functions = {0};
		vec_each (row, &lister.functions.rows)
			if ((*row)->key.image == (*image)->key.image &&
			    row_reaches(*row, query, annotation->view.threshold))
				vec_push(&functions, *row);
		any_passed |= functions.count > 0;
		if (functions.count)
			any_listed |= write_image(&lister, *image, &functions);
	}
	if (!any_passed)
		return error_new("no function has %g%% of the samples; lower --threshold",
				 annotation->view.threshold);
	return any_listed
		       ? NULL
		       : error_new(
				 "none of the selected code can be disassembled; 'opreport --details' shows its samples by address");
}
