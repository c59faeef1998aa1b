// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/timer_access.h"

#include "libop/unwind/expression.h"

enum { FUNCTION_LIMIT = 1 << 20, LISTING_BYTES_PER_BYTE = 4 };

// A module's plans are filed by address, and its listings by their start with this bit.
#define LISTING_KEY (UINT64_C(1) << 63)

static const struct listing *listing_at(struct module *module, uint64_t address)
{
	uint64_t start = rules_function(module->rules, address);
	struct listing *listing =
		start ? map_get_pointer(&module->decoded, start | LISTING_KEY) : NULL;
	autovec byte_vec code = {0};
	if (start && !listing &&
	    rules_function_code(module->rules, address, FUNCTION_LIMIT, &code) &&
	    rules_reserve(module->rules, code.count * LISTING_BYTES_PER_BYTE)) {
		listing = listing_create(start, code.at, code.count);
		map_put_pointer(&module->decoded, start | LISTING_KEY, listing);
	}
	return listing;
}

static const struct access_plan *plan_at(struct module *module, uint64_t address)
{
	struct access_plan *plan = map_get_pointer(&module->decoded, address);
	if (!plan && rules_refusal(module->rules) != ABSENT_OVER_LIMIT) {
		ACCOUNT_TIME(module->image->account);
		plan = access_plan_create(listing_at(module, address), address);
		map_put_pointer(&module->decoded, address, plan);
	}
	return plan;
}

static uint64_t evaluate(const struct way *way, const struct registers *registers,
			 const struct stack_copy *stack, uint64_t bias)
{
	uint64_t sum = way->constant + way->biases * bias;
	for (const struct term *term = way->terms; term < way->terms + way->term_count; term++) {
		uint64_t value = registers->value[term->number];
		if (!(registers->known >> term->number & 1) ||
		    (term->in_memory && !stack_read(stack, value + term->offset, 8, &value)))
			return 0;
		sum += value * term->factor;
	}
	return sum;
}

bool timer_access_of(const address_space *space, const struct record *record,
		     struct timer_access *ret)
{
	const struct sample *sample = &record->sample;
	const struct mapping *mapping = space_find(space, sample->ip);
	const struct user_stack *user = &sample->user;
	if (!mapping || mapping->module->is_agent || user->arch != &arch_native)
		return false;
	bool sure;
	const struct access_plan *plan = plan_at(mapping->module, sample->ip - mapping->bias);
	const struct way *way =
		plan ? access_plan_choose(plan, user->registers.flags, &sure) : NULL;
	if (!way)
		return false;
	struct timer_access result = {.access.traits = way->traits,
				      .ip = sure ? way->instruction + mapping->bias : sample->ip};
	struct stack_copy stack = {user->copy, user->registers.value[arch_native.sp],
				   user->copy_size};
	if (sure && way->certainty != ADDRESS_LOST)
		result.evidence = evaluate(way, &user->registers, &stack, mapping->bias);
	if (way->certainty == ADDRESS_EXACT)
		result.access.address = result.evidence;
	*ret = result;
	return true;
}
